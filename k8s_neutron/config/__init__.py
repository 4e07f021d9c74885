"""Options, and how files become frozen settings."""
