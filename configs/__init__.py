"""TOML presets: `run/` for runs, `train/` for training."""
