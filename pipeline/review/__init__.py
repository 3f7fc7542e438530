"""`endostream review`."""
