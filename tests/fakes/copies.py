import marshal


def clone(value):
    """As a trip through JSON, and many times quicker than copy.deepcopy."""
    return marshal.loads(marshal.dumps(value, 2))
