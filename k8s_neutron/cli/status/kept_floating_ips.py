"""Lists the floating IPs that are kept while nothing uses them, for k8s-neutron status."""

from collections.abc import Iterator
from datetime import UTC, datetime

from k8s_neutron.cli.cloud_view import FLOATING
from k8s_neutron.cli.report import Row
from k8s_neutron.cli.snapshot import Snapshot
from k8s_neutron.cloud.neutron import floating_ip_tags
from k8s_neutron.cloud.neutron.floating_ip_model import KEPT


def kept_floating_ips(snapshot: Snapshot) -> Iterator[Row]:
    """Yield a row for each. One that keep-floatingip has kept has no end."""
    for floating in snapshot.cloud.ours(FLOATING, KEPT):
        if not floating.raw.get("port_id"):
            tags = frozenset(floating.raw.get("tags") or ())
            owner = floating_ip_tags.read_owner_name(tags)
            expiry = floating_ip_tags.read_expiry(tags)
            until = expiry and datetime.fromtimestamp(expiry, UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
            yield {"address": floating.addresses[0], "for": owner and str(owner), "until": until}
