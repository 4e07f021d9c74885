"""The cluster's networks as a picture."""
