"""Conversions from older stored formats to the current records."""
