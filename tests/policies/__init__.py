"""What the unit tests and the end-to-end tests of policies share. It imports no product code."""
