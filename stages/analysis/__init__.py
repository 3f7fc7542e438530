"""Detectors for the field of view, scene cuts, duplicate frames and frozen video."""
