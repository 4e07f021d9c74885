"""In-memory stand-ins, for speed and for faults that the lab cannot make on demand."""
