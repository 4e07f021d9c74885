"""The reason of every Event that k8s-neutron writes. docs/events.md explains each of them."""

import enum


class Reason(enum.StrEnum):
    """An Event's reason. The values are public, and are never renamed."""

    # An API or a setting
    BAD_SETTING = "BadSetting"
    KUBERNETES_UNAVAILABLE = "KubernetesUnavailable"
    KUBERNETES_REFUSED = "KubernetesRefused"
    KEYSTONE_UNAVAILABLE = "KeystoneUnavailable"
    NEUTRON_UNAVAILABLE = "NeutronUnavailable"
    NEUTRON_REFUSED = "NeutronRefused"
    OCTAVIA_UNAVAILABLE = "OctaviaUnavailable"
    OCTAVIA_REFUSED = "OctaviaRefused"
    BARBICAN_UNAVAILABLE = "BarbicanUnavailable"
    BARBICAN_REFUSED = "BarbicanRefused"

    # A namespace's project
    PROJECT_NOT_OFFERED = "ProjectNotOffered"
    PROJECT_UNAVAILABLE = "ProjectUnavailable"
    PROJECT_CHANGE_PENDING = "ProjectChangePending"

    # The project's quotas
    PORT_QUOTA_EXCEEDED = "PortQuotaExceeded"
    NETWORK_QUOTA_EXCEEDED = "NetworkQuotaExceeded"
    SUBNET_QUOTA_EXCEEDED = "SubnetQuotaExceeded"
    ROUTER_QUOTA_EXCEEDED = "RouterQuotaExceeded"
    FLOATING_IP_QUOTA_EXCEEDED = "FloatingIPQuotaExceeded"
    SECURITY_GROUP_QUOTA_EXCEEDED = "SecurityGroupQuotaExceeded"
    SECURITY_GROUP_RULE_QUOTA_EXCEEDED = "SecurityGroupRuleQuotaExceeded"
    ADDRESS_GROUP_QUOTA_EXCEEDED = "AddressGroupQuotaExceeded"
    LOAD_BALANCER_QUOTA_EXCEEDED = "LoadBalancerQuotaExceeded"

    # What an object asks for
    ANNOTATION_INVALID = "AnnotationInvalid"
    ANNOTATION_UNKNOWN = "AnnotationUnknown"
    FIELD_NOT_HONOURED = "FieldNotHonoured"
    NOT_OFFERED = "NotOffered"
    ADDRESS_UNAVAILABLE = "AddressUnavailable"

    # Grants and shares
    GRANT_REFUSED = "GrantRefused"
    SHARE_EXCEEDED = "ShareExceeded"
    OFFER_WITHDRAWN = "OfferWithdrawn"

    # Pods
    PORT_RESTORED = "PortRestored"
    PORT_LOST = "PortLost"
    PORT_DISABLED = "PortDisabled"
    PORT_FORBIDDEN = "PortForbidden"
    PORT_HAS_NO_ADDRESS = "PortHasNoAddress"
    PORT_BINDING_FAILED = "PortBindingFailed"
    UNSUPPORTED_BINDING = "UnsupportedBinding"
    FOREIGN_ADDRESS = "ForeignAddress"
    HOST_PORT_UNREACHABLE = "HostPortUnreachable"
    NETWORK_PENDING = "NetworkPending"
    NETWORK_REFUSED = "NetworkRefused"
    NETWORKS_INVALID = "NetworksInvalid"
    GROUPS_DROPPED = "GroupsDropped"
    PREDECESSOR_PENDING = "PredecessorPending"
    BANDWIDTH_NOT_LIMITED = "BandwidthNotLimited"
    KEPT_PORT_DELETED = "KeptPortDeleted"
    AMBIGUOUS_HOST = "AmbiguousHost"
    MTU_TOO_LARGE = "MtuTooLarge"
    TOO_MANY_OPEN_PORTS = "TooManyOpenPorts"

    # Namespaces and Nodes
    SUBNET_NOT_OFFERED = "SubnetNotOffered"
    SUBNET_NOT_ROUTED = "SubnetNotRouted"
    SUBNET_FULL = "SubnetFull"
    SUBNET_POOL_EXHAUSTED = "SubnetPoolExhausted"
    NETWORK_SEGMENTS_EXHAUSTED = "NetworkSegmentsExhausted"
    NETWORK_IN_USE = "NetworkInUse"
    EGRESS_IP_UNAVAILABLE = "EgressIPUnavailable"
    EGRESS_IP_CHANGED = "EgressIPChanged"
    NO_TRUNK = "NoTrunk"
    TRUNK_FULL = "TrunkFull"
    PORT_UNBOUND = "PortUnbound"
    COLLECTION_HALTED = "CollectionHalted"

    # NetworkPolicies
    POLICY_INVALID = "PolicyInvalid"
    POLICY_TOO_LARGE = "PolicyTooLarge"
    POLICY_PENDING = "PolicyPending"
    CLUSTER_IPS_UNREACHABLE = "ClusterIPsUnreachable"

    # Services and Ingresses
    SERVICES_TRANSLATED = "ServicesTranslated"
    SERVICE_TABLE_FULL = "ServiceTableFull"
    NOT_EXPOSED = "NotExposed"
    SERVICE_SUBNET_CONFLICT = "ServiceSubnetConflict"
    CLUSTER_IP_TAKEN = "ClusterIPTaken"
    LOAD_BALANCER_STUCK = "LoadBalancerStuck"
    LOAD_BALANCER_FAILED = "LoadBalancerFailed"
    LOAD_BALANCER_FORBIDDEN = "LoadBalancerForbidden"
    TLS_UNAVAILABLE = "TLSUnavailable"
    PROVIDER_LACKS_L7 = "ProviderLacksL7"
    INGRESS_TOO_LARGE = "IngressTooLarge"
    BACKEND_MISSING = "BackendMissing"
    TOO_MANY_ENDPOINTS = "TooManyEndpoints"
