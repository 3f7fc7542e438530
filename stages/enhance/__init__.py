"""QRNet low-light enhancement."""
