# Lets the role service have the dropped packets of pods logged, for k8s-neutron drops.
# For Neutron's policy.d. Each rule is that of 2026.2, and role:service.
create_log: "role:service or rule:admin_only or (role:manager and project_id:%(project_id)s)"
get_log: "role:service or rule:admin_only or (role:manager and project_id:%(project_id)s)"
delete_log: "role:service or rule:admin_only or (role:manager and project_id:%(project_id)s)"
