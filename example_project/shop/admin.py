from django.contrib import admin

from .models import Invoice, Notification, Order

admin.site.register([Order, Invoice, Notification])
