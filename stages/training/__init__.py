"""The training loop, its optimizer, and calibration."""
