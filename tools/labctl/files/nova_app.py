"""Nova's compute API for gunicorn."""

import sys

del sys.argv[1:]  # Nova would parse gunicorn's arguments as its own.

from nova.wsgi.osapi_compute import application  # noqa: E402, F401
