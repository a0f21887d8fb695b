"""Tells people when alerts start and end."""
