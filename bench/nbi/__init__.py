"""Measuring the narrow-band view."""
