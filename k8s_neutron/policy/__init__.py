"""The compiler from NetworkPolicies to security groups and address sets. No I/O."""
