"""Errors, files, parsers and output reservation. Nothing here imports PyTorch."""
