"""Starts pods on warm ports while a new leader waits for the cloud, and does nothing else."""
