"""Runs of a recording, and resuming them."""
