# Lets the role service make the QoS policies for pods' bandwidth annotations.
# For Neutron's policy.d. Each rule is that of 2024.2, and role:service.
create_policy: "role:service or rule:admin_only or (role:manager and project_id:%(project_id)s)"
delete_policy: "role:service or rule:admin_only or (role:manager and project_id:%(project_id)s)"
update_policies_tags: "role:service or rule:admin_only or (role:manager and project_id:%(project_id)s)"
create_policy_bandwidth_limit_rule: "role:service or rule:admin_only or (role:manager and rule:ext_parent_owner)"
delete_policy_bandwidth_limit_rule: "role:service or rule:admin_only or (role:manager and rule:ext_parent_owner)"
get_policy_bandwidth_limit_rule: "role:service or rule:admin_only or (role:reader and rule:ext_parent_owner)"
