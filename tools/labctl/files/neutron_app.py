"""Neutron's API for gunicorn."""

import sys

del sys.argv[1:]  # Neutron would parse gunicorn's arguments as its own.

from neutron import policy  # noqa: E402
from neutron.wsgi.api import application  # noqa: E402, F401

# Neutron would load its rules at the first request, and meanwhile refuse those of other threads.
policy.init()
