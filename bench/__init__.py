"""Measurements of the product beside its peers."""
