"""For packaging tools that call setup.py. The metadata is in pyproject.toml."""

import setuptools

setuptools.setup()
