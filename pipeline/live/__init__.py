"""Live runs: the newest frame in, and outputs that never hold each other up."""
