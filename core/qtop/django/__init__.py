"""A backend for Django's tasks API."""

from qtop.django.backend import Backend

__all__ = ["Backend"]
