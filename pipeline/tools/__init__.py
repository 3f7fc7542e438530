"""The commands `calibrate`, `doctor`, `fit`, `score`, `spectra`, `train` and `worker`."""
