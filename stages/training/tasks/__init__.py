"""The losses and validation of each trainable network."""
