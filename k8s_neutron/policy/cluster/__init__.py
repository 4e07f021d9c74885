"""Compiles ClusterNetworkPolicies. Security groups only allow, so the denials are subtracted.

1. subjects finds the policies of each pod, and stages writes their order as sums and differences.
2. layout divides those among security groups, so that pods with the same policies share groups.
3. subtraction turns a group's stages into allowances. It takes the packets of each rule from
   rule_packets, and the addresses that are no pod's from remainders, address_space and
   vm_addresses.
4. groups keeps the result in the desired state, and subtractions knows when it is stale.
"""
