"""The desired state of an Ingress, as pure functions of its objects. No I/O."""
