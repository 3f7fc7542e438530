"""The display controls: shadow lift and structure enhancement."""
