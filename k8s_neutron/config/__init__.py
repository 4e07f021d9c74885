"""Defines the options, and reads configuration files into frozen settings."""
