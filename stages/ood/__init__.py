"""Out-of-distribution (OOD) detection. The conformal guarantee holds only in distribution."""
