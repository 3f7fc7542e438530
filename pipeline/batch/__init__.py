"""`endostream batch`."""
