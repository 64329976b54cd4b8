"""A model of each kind that MODELS must cope with."""
# ruff: noqa: DJ008

import uuid

from django.db import models


class Tag(models.Model):
    name = models.CharField(max_length=50, primary_key=True)


class OnSale(models.Manager):
    def get_queryset(self):
        return super().get_queryset().filter(is_hidden=False)


class Product(models.Model):
    id = models.AutoField(primary_key=True)
    title = models.CharField(max_length=50, default="")
    stock = models.IntegerField(default=0)
    secret = models.CharField(max_length=50, default="hunter2")
    is_hidden = models.BooleanField(default=False)
    tags = models.ManyToManyField(Tag)

    objects = OnSale()

    class Meta:
        base_manager_name = "objects"


class Book(Product):
    author = models.CharField(max_length=50, default="")


class Bargain(Product):
    class Meta:
        proxy = True


class Review(models.Model):
    id = models.UUIDField(primary_key=True, default=uuid.uuid4)
    product = models.ForeignKey(Product, models.CASCADE)


class Price(models.Model):
    pk = models.CompositePrimaryKey("region", "since")
    region = models.CharField(max_length=10)
    since = models.DateTimeField()
    amount = models.DecimalField(max_digits=6, decimal_places=2)


class Reading(models.Model):
    value = models.FloatField(primary_key=True)
