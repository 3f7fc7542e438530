"""Settings, and the modes in which each one applies."""
