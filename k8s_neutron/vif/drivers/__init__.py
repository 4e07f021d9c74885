"""One driver for each VIF type. protocol.py says what a driver does, and table.py lists them."""
