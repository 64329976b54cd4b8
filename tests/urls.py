from django.contrib import admin
from django.urls import path

from reliable_pubsub.admin import register

other_site = admin.AdminSite(name="other")
register(other_site)

urlpatterns = [path("admin/", admin.site.urls), path("other/", other_site.urls)]
