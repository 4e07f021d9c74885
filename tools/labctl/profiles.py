"""The clouds that the lab can be. Other modules ask for a profile's fields, never for its name."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Profile:
    """What one lab has that another may lack."""

    name: str
    summary: str
    openstack: str  # Names its virtual environment, and its pins in files/*-requirements.txt.
    has_tls: bool  # On every OpenStack API.
    has_neutron_server: bool  # Later releases have a WSGI application and separate workers.
    has_qos_policy: bool  # Our file for Neutron's policy.d, even while no test asks for it.
    has_need_to_frag: bool  # Neutron's routers tell senders the MTU, with no option set.


OLDEST = Profile(
    "oldest",
    "OpenStack 2024.2",
    openstack="openstack",
    has_tls=False,
    has_neutron_server=True,
    has_qos_policy=True,
    has_need_to_frag=False,
)
NEWEST = Profile(
    "newest",
    "OpenStack 2026.2 with TLS",
    openstack="openstack-newest",
    has_tls=True,
    has_neutron_server=False,
    has_qos_policy=False,
    has_need_to_frag=True,
)

BY_NAME = {profile.name: profile for profile in (OLDEST, NEWEST)}
DEFAULT = OLDEST
