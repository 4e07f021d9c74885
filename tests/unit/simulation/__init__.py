"""Two real controllers on virtual time, between APIs in memory that fail at will."""
