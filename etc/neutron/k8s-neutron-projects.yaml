# Lets the role service read the subnets of all projects, as Neutron 2026.2 does by default.
# For Neutron's policy.d. The rule is that of 2024.2, and role:service.
get_subnet: "role:service or rule:admin_only or rule:shared or rule:external_network or (role:reader and (project_id:%(project_id)s or rule:network_owner))"
