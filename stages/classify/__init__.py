"""A user-trained image classifier."""
