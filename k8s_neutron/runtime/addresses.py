"""Facts about an IP address that every layer needs, without the cost of parsing it."""


def family_of(address: str) -> int:
    return 6 if ":" in address else 4
