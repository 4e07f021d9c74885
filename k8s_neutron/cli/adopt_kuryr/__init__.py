"""Taking over from Kuryr in place."""
