"""The plugin type ovs: interfaces on a plain OVS bridge, configured as for ovs-cni."""
