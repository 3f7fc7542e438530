"""The first stage, which settings and reports call `decode`."""
