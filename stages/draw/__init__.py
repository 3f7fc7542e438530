"""Drawing the mask and converting the result to bytes."""
