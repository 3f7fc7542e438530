"""Running the networks on another host, over CURVE."""
