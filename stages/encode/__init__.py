"""The last stage, which renders each frame and passes it to the writers."""
