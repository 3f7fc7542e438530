"""The page that shows live runs and recordings, and its server."""
