"""Decides in which order the reported ports are read. No I/O."""

from k8s_neutron.kube.port_report import ReportedPort


class UnreadPorts:
    """A queue in which hosts take turns, so that many reports from one host delay no other.

    The caller keeps threads from using the queue at the same time.
    """

    def __init__(self) -> None:
        # Hosts are in the order of their turns. Each inner dict is a set that keeps its order.
        self._by_host: dict[str, dict[ReportedPort, None]] = {}

    def __bool__(self) -> bool:
        return bool(self._by_host)

    def add(self, host: str, port: ReportedPort) -> None:
        """Queue a port. A port that is queued already keeps its place."""
        self._by_host.setdefault(host, {})[port] = None

    def take(self, limit: int) -> list[ReportedPort]:
        """Remove and return up to limit ports, the oldest of each host in turn."""
        taken: list[ReportedPort] = []
        while self._by_host and len(taken) < limit:
            host = next(iter(self._by_host))
            ports = self._by_host.pop(host)
            oldest = next(iter(ports))
            del ports[oldest]
            taken.append(oldest)
            if ports:
                self._by_host[host] = ports  # The host goes to the end of the line.
        return taken
