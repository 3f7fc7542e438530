"""Forward-only recurrent super-resolution."""
