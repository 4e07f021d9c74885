"""Facts about an IP address that every layer needs, without the cost of parsing it."""


def family_of(address: str) -> int:
    """Return the IP version of an address: 4 or 6."""
    return 6 if ":" in address else 4
