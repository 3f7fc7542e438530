"""Readers for files, pipes, network streams and capture devices."""
