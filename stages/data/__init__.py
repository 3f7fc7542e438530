"""Datasets, clips and degradations for training, calibration and benchmarks."""
