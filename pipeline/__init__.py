"""Settings, links, workers and their supervision."""
