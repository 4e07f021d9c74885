"""Compiles NetworkPolicies to security groups and address groups. No I/O.

compiler.Compiler is the entry point, and desired_state.DesiredState is its output. In between:
1. normalized_policy flattens each policy, and selected_pods finds the pods that it selects.
2. admission decides which policies fit their namespace's limits, with demand and budget.
3. peers finds the addresses of those policies' peers, and blocks those of their ipBlocks.
4. policy_group makes the rules, and supporting_groups the other groups that isolated pods need.

The package cluster adds the ClusterNetworkPolicies.
"""
