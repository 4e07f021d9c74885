"""Tests of the fake clouds themselves."""
