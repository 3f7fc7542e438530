"""The error estimate and its conformal threshold."""
