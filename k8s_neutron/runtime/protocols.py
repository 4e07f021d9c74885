"""Facts about transport protocols that every layer needs."""

PORT_PROTOCOLS = ("TCP", "UDP", "SCTP")  # Those that a port in Kubernetes can have.
DNS_PORT = 53
