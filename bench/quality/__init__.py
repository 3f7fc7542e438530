"""Picture, mask and low-light scores on the test split of a folder of footage."""
