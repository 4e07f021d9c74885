"""What the controller does for each kind of Kubernetes object."""
