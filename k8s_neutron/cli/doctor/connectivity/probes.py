"""The shell programs of the pods, what a client is asked to try, and how it tells the results.

The programs are constant. Every value reaches them as an argument. They use TCP and DNS only,
since busybox's ping needs a capability that Pod Security's level "restricted" forbids.
"""

import re
from collections.abc import Sequence
from typing import NamedTuple

from k8s_neutron.runtime.addresses import family_of

SERVER_PORT = 8080
LARGE_BYTES = 65536  # This fills several packets, even with jumbo frames.

# The methods of a probe.
SMALL, LARGE, TLS, CONNECT, LOOKUP = "small", "large", "tls", "connect", "lookup"
# The outcomes of a probe.
ANSWERED, REFUSED, SILENT, ERROR = "answered", "refused", "silent", "error"

# kubelet would turn two dollar signs into one, so no program has them.
IDLE = 'trap "exit 0" TERM; sleep 86400 & wait'

# The arguments are the port, and the size of the large file. It serves the working directory.
SERVER = """
for program in httpd wget telnet nslookup timeout awk; do
  command -v $program >/dev/null || { echo "The image lacks $program"; exit 1; }
done
echo k8s-neutron >small
head -c "$2" /dev/zero >large
trap "exit 0" TERM
httpd -f -p "$1" &
wait $!
"""

# The arguments are the file for the results, the seconds for which to retry, the size of the large
# file, and three for each probe. The probes run at once, and each writes one line.
CLIENT = r"""
results=$1 end=$(($(date +%s) + $2)) size=$3
shift 3

fetch() { timeout 4 wget -q -Y off -O - "http://$host:$port/$1"; }

attempt() {
  case $method in
  small) text=$(fetch small) && echo "$text" && [ "$text" = k8s-neutron ] ;;
  large) [ "$(fetch large | wc -c)" -eq "$size" ] ;;
  # A TLS server rejects plain HTTP. That answer shows that data passes in both directions.
  tls)
    text=$(fetch "" 2>&1) && return
    echo "$text"
    case $text in
    *"server returned error"* | *"bad header line"* | *"error getting response") ;;
    *) false ;;
    esac ;;
  connect) timeout 4 telnet "$address" "$port" </dev/null | grep -q "^Connected to" ;;
  # The first search domain is the namespace's. With a full name, no query leaves the cluster.
  lookup)
    domain=$(awk '$1 == "search" { print $2; exit }' /etc/resolv.conf)
    [ -n "$domain" ] || { echo "The pod has no search domain"; return 1; }
    case $address in *:*) type=aaaa ;; *) type=a ;; esac
    timeout 4 nslookup "-type=$type" "server.${domain%.}." 2>&1 | awk -v wanted="$address" '
      /^Name:/ { named = 1 }
      named && /^Address/ { if ($NF == wanted) found = 1; else text = "The answer is " $NF }
      /refused/ { text = $0 }
      /find/ { text = "The answer is " $NF }
      END { print text; exit !found }' ;;
  esac
}

probe() {
  number=$1 method=$2 address=$3 host=$3 port=$4
  case $address in *:*) host="[$address]" ;; esac
  until text=$(attempt 2>&1); do
    if [ "$method" != connect ] || [ "${text%refused*}" = "$text" ]; then
      [ "$(date +%s)" -ge "$end" ] || { sleep 1; continue; }
    fi
    text=$(echo "$text" | grep -v -e Terminated -e '^$' | tail -n 1)
    case $text in
    *refused*) echo "$number refused" ;;
    "" | *"timed out"*) echo "$number silent" ;;
    *) echo "$number error ${text##*: }" | cut -c 1-70 ;;
    esac
    return
  done
  echo "$number answered"
}

{
  echo "mtu $(cat /sys/class/net/eth0/mtu)"
  number=0
  while [ $# -gt 0 ]; do
    probe $number "$1" "$2" "$3" &
    number=$((number + 1))
    shift 3
  done
  wait
} >>"$results"
"""

_LINE = re.compile(rf"([0-9]{{1,3}}) ({ANSWERED}|{REFUSED}|{SILENT}|{ERROR}) ?(.*)")


class PacketProbe(NamedTuple):
    """One connection that the client on a node tries for a check."""

    check: str
    source: str  # The client's node.
    method: str
    address: str  # For LOOKUP, the expected answer.
    port: int
    node: str = ""  # The node of the pod or the kubelet that is called.

    @property
    def family(self) -> int:
        return family_of(self.address)

    @property
    def endpoint(self) -> str:
        return endpoint(self.address, self.port)


class ProbeResult(NamedTuple):
    """How a probe has ended."""

    outcome: str
    detail: str = ""

    @property
    def words(self) -> str:
        return {SILENT: "no answer", REFUSED: "refused"}.get(self.outcome) or self.detail


def endpoint(address: str, port: int) -> str:
    return f"[{address}]:{port}" if family_of(address) == 6 else f"{address}:{port}"


def client_arguments(results_file: str, patience: int, probes: Sequence[PacketProbe]) -> list[str]:
    triples = (word for probe in probes for word in (probe.method, probe.address, probe.port))
    return list(map(str, (results_file, patience, LARGE_BYTES, *triples)))


def parse_results(text: str, probes: Sequence[PacketProbe]) -> dict[PacketProbe, ProbeResult]:
    """Read a client's termination message. A probe without a line has no result."""
    lines = filter(None, map(_LINE.fullmatch, text.splitlines()))
    by_number = {int(line[1]): ProbeResult(line[2], line[3]) for line in lines}
    return {probe: by_number[n] for n, probe in enumerate(probes) if n in by_number}


def parse_mtu(text: str) -> int | None:
    found = re.search(r"^mtu ([0-9]{1,6})$", text, re.MULTILINE)
    return int(found[1]) if found else None
