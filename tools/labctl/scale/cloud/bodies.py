"""The fields that a cloud on OVN adds to a new resource. They give answers their real size."""

from ...rest import Json

_BOUND = {
    "port_filter": True,
    "connectivity": "l2",
    "bridge_name": "br-int",
    "datapath_type": "system",
    "bound_drivers": {"0": "ovn"},
}
_AT_REST = {"provisioning_status": "ACTIVE", "operating_status": "ONLINE", "admin_state_up": True}


def _unset(names: str) -> Json:
    return dict.fromkeys(names.split())


def binding(host: str) -> Json:
    """Return a port's binding. No node plugs a port here, so a bound port counts as plugged."""
    return {
        "status": "ACTIVE" if host else "DOWN",
        "binding:host_id": host,
        "binding:vif_type": "ovs" if host else "unbound",
        "binding:vif_details": _BOUND if host else {},
    }


# Values are shared between resources, so they are replaced and never changed in place.
DEFAULTS: dict[str, Json] = {
    "network": {
        "admin_state_up": True,
        "status": "ACTIVE",
        "mtu": 1442,
        "shared": False,
        "subnets": [],
        "router:external": False,
        "port_security_enabled": True,
        "availability_zones": [],
        "availability_zone_hints": [],
        **_unset("ipv4_address_scope ipv6_address_scope qos_policy_id"),
    },
    "subnet": {
        "enable_dhcp": True,
        "host_routes": [],
        "dns_nameservers": [],
        "service_types": [],
        **_unset("subnetpool_id ipv6_ra_mode ipv6_address_mode segment_id"),
    },
    "subnetpool": {"shared": False, **_unset("address_scope_id default_quota")},
    "router": {"status": "ACTIVE", "routes": [], "external_gateway_info": None},
    "port": {
        "admin_state_up": True,
        "device_owner": "",
        "device_id": "",
        "security_groups": [],
        "port_security_enabled": True,
        "allowed_address_pairs": [],
        "extra_dhcp_opts": [],
        "binding:vnic_type": "normal",
        "binding:profile": {},
        **_unset("qos_policy_id qos_network_policy_id resource_request"),
    },
    "security_group": {"stateful": True, "shared": False, "security_group_rules": []},
    "security_group_rule": {
        "belongs_to_default_sg": False,
        "standard_attr_id": 123456,
        **_unset("protocol port_range_min port_range_max remote_ip_prefix normalized_cidr"),
        **_unset("remote_group_id remote_address_group_id"),
    },
    "address_group": {"addresses": []},
    "floatingip": {"status": "DOWN", **_unset("port_id fixed_ip_address router_id port_details")},
    "loadbalancer": {
        **_AT_REST,
        "additional_vips": [],
        "listeners": [],
        "pools": [],
        "vip_vnic_type": "normal",
        **_unset("flavor_id vip_qos_policy_id availability_zone"),
    },
    "listener": {
        **_AT_REST,
        "connection_limit": -1,
        "timeout_client_data": 50000,
        "timeout_member_connect": 5000,
        "timeout_member_data": 50000,
        "timeout_tcp_inspect": 0,
        "insert_headers": {},
        "l7policies": [],
        "sni_container_refs": [],
        "client_authentication": "NONE",
        **_unset("default_pool_id allowed_cidrs default_tls_container_ref tls_ciphers"),
        **_unset("client_ca_tls_container_ref client_crl_container_ref tls_versions"),
    },
    "pool": {
        **_AT_REST,
        "members": [],
        "tls_enabled": False,
        **_unset("session_persistence healthmonitor_id tls_container_ref ca_tls_container_ref"),
        **_unset("crl_container_ref tls_ciphers tls_versions alpn_protocols"),
    },
    "member": {**_AT_REST, "weight": 1, "backup": False, **_unset("monitor_address monitor_port")},
}
