"""Fitting a narrow-band profile to a camera."""
