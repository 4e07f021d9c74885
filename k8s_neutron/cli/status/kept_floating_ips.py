"""Lists the floating IPs that are kept while nothing uses them, for k8s-neutron status."""

from collections.abc import Iterator
from datetime import UTC, datetime

from k8s_neutron.cli.cloud_view import FLOATING_IP
from k8s_neutron.cli.report import Row
from k8s_neutron.cli.snapshot import Snapshot
from k8s_neutron.cloud.neutron import floating_ip_tags
from k8s_neutron.cloud.neutron.floating_ip_model import KEPT


def kept_floating_ips(snapshot: Snapshot) -> Iterator[Row]:
    """Yield a row for each detached floating IP. With keep-floatingip, it has no expiry."""
    for floating_ip in snapshot.cloud.marked(FLOATING_IP, KEPT):
        if not floating_ip.raw.get("port_id"):
            owner = floating_ip_tags.read_owner_name(floating_ip.tags)
            expiry = floating_ip_tags.read_expiry(floating_ip.tags)
            until = expiry and datetime.fromtimestamp(expiry, UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
            yield {"address": floating_ip.addresses[0], "for": owner and str(owner), "until": until}
