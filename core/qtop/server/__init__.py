"""The HTTP API over one monitor, on a port or at the far end of ssh."""
