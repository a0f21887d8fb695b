from django.db import models


class Order(models.Model):
    email = models.EmailField()
    confirmed_at_attempt = models.IntegerField(null=True)
