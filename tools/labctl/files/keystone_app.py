"""Keystone for gunicorn."""

import sys

from keystone.server.wsgi import initialize_public_application

del sys.argv[1:]  # Keystone would parse gunicorn's arguments as its own.
application = initialize_public_application()
