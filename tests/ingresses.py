"""Ingresses' specs, and where Kubernetes' specification says that a request goes."""


def backend(service, port=80):
    return {"service": {"name": service, "port": {"name" if str(port) == port else "number": port}}}


def spec(*paths, default=None, **more):
    """A path is a host, a path, its type and a backend."""
    rules = [
        {"host": host, "http": {"paths": [{"path": path, "pathType": kind, "backend": target}]}}
        for host, path, kind, target in paths
    ]
    return {"ingressClassName": "k8s-neutron", "rules": rules, "defaultBackend": default, **more}


def is_host(pattern, asked):
    labels, wanted = (
        asked.partition(":")[0].lower().removesuffix(".").split("."),
        pattern.split("."),
    )
    if wanted[0] == "*":
        return labels[0] != "" and labels[1:] == wanted[1:]
    return pattern in ("", ".".join(labels))


def backend_for(wanted, host, path):
    """The most specific host counts first, then the longest path, then Exact, then the order."""
    best, best_rank = wanted["defaultBackend"], None
    for rule in wanted["rules"]:
        (entry,) = rule["http"]["paths"]
        elements = entry["path"].rstrip("/").split("/")
        is_exact = entry["pathType"] == "Exact"
        fits = path == entry["path"] if is_exact else path.split("/")[: len(elements)] == elements
        rank = bool(rule["host"]), "*" not in rule["host"], len(elements), is_exact
        if fits and is_host(rule["host"], host) and (best_rank is None or rank > best_rank):
            best, best_rank = entry["backend"], rank
    return best
