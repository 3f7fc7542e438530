"""The implementation of `endostream score`."""
