"""Detection and removal of interlace in the pixels of a video."""
