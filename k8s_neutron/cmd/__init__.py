"""Entry points. They wire things together and hold no logic."""
