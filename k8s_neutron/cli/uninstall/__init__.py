"""The plans of k8s-neutron uninstall."""
