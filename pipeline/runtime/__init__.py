"""Workers, their supervision, and what file runs and live runs share."""
