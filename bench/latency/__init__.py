"""`endostream bench latency`."""
