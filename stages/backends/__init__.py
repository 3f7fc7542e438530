"""Where, and in what precision, steps run."""
