"""Neutron's API for gunicorn."""

import sys

del sys.argv[1:]  # Neutron would parse gunicorn's arguments as its own.

from neutron.wsgi.api import application  # noqa: E402, F401
