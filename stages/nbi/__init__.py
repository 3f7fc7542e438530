"""SAVE: spectra estimated from RGB, and a simulated narrow-band view of them."""
