"""Every Prometheus metric. Names and labels are public: see docs/reference.md."""

from prometheus_client import Counter, Gauge, Histogram

_BUCKETS = (0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60)

QUEUE_DEPTH = Gauge(
    "k8s_neutron_queue_depth", "Objects that wait for a handler, retries included.", ["handler"]
)
RECONCILES = Counter(
    "k8s_neutron_reconciles_total", "Reconciles of a handler, by result.", ["handler", "result"]
)
RECONCILE_SECONDS = Histogram(
    "k8s_neutron_reconcile_seconds", "Time of one reconcile.", ["handler"], buckets=_BUCKETS
)
API_REQUESTS = Counter(
    "k8s_neutron_api_requests_total",
    "Requests to Kubernetes and OpenStack. The code of an unanswered one is 0.",
    ["api", "method", "code"],
)
NEUTRON_LIMIT = Gauge(
    "k8s_neutron_neutron_request_limit", "Requests that may now be with Neutron at one time."
)
LEADER = Gauge("k8s_neutron_leader", "1 while this controller may write, else 0.")
WAITING_FOR_CLOUD = Gauge(
    "k8s_neutron_waiting_for_cloud", "1 while this controller's start waits for OpenStack, else 0."
)
HELD_ORPHANS = Gauge(
    "k8s_neutron_held_orphans", "Missing objects whose resources stay, since collection is halted."
)
SERVICES_LEFT_OUT = Gauge(
    "k8s_neutron_services_left_out", "Services that do not fit into the pods' Service tables."
)
QUOTA_USED = Gauge(
    "k8s_neutron_quota_used", "The project's use of a quota that has a limit.", ["api", "resource"]
)
QUOTA_LIMIT = Gauge("k8s_neutron_quota_limit", "The limit of that quota.", ["api", "resource"])
WARM_PORTS = Gauge("k8s_neutron_warm_ports", "Warm ports that no pod has got yet.")
POD_PORTS = Counter(
    "k8s_neutron_pod_ports_total", "Ports given to pods: warm, or cold and made for it.", ["source"]
)
CNI_REQUESTS = Counter(
    "k8s_neutron_cni_requests_total",
    "CNI calls, by the specification's error code. That of a success is 0.",
    ["command", "code"],
)
SERVICE_TABLE_ENTRIES = Gauge(
    "k8s_neutron_service_table_entries", "Entries that all Services need in a pod's Service table."
)
SERVICE_TABLE_PODS = Gauge(
    "k8s_neutron_service_table_pods", "Pods on this node that have their Service table."
)
SERVICE_TABLE_SECONDS = Histogram(
    "k8s_neutron_service_table_update_seconds",
    "Time to apply a change to the Service tables of all pods on this node.",
    buckets=_BUCKETS,
)
SERVICE_TABLE_FAILURES = Counter(
    "k8s_neutron_service_table_failures_total",
    "Times that a running pod's Service table could not be changed or loaded.",
)
CNI_SECONDS = Histogram(
    "k8s_neutron_cni_seconds", "Time to answer a CNI call.", ["command"], buckets=_BUCKETS
)
