"""Barbican's API, which would look for its pipeline in /etc."""

import os

from paste import deploy

application = deploy.loadapp(f"config:{os.environ['BARBICAN_PASTE']}")
