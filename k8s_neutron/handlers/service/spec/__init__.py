"""The desired state of a Service, as pure functions of its objects. No I/O."""
