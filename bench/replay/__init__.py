"""`endostream bench replay`."""
