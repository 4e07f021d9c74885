# The accounts of the controller and the daemons, with no more than they need.
# Nobody else should be able to write in this namespace: its keys decide who gets which port.
apiVersion: v1
kind: Namespace
metadata:
  name: k8s-neutron
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: k8s-neutron-controller
  namespace: k8s-neutron
---
apiVersion: v1
kind: Secret
type: kubernetes.io/service-account-token
metadata:
  name: k8s-neutron-controller-token
  namespace: k8s-neutron
  annotations:
    kubernetes.io/service-account.name: k8s-neutron-controller
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: k8s-neutron-controller
rules:
  - apiGroups: [""]
    resources: [pods]
    verbs: [get, list, watch]
  - apiGroups: [""]
    resources: [pods/status, services/status]
    verbs: [patch]
  - apiGroups: [""]
    resources: [nodes, namespaces, services]
    verbs: [get, list, watch]
  # The ports and floating IPs that a namespace keeps count against its ResourceQuotas.
  - apiGroups: [""]
    resources: [resourcequotas]
    verbs: [list]
  - apiGroups: [discovery.k8s.io]
    resources: [endpointslices]
    verbs: [list, watch]
  - apiGroups: [networking.k8s.io]
    resources: [servicecidrs]
    verbs: [list]
  - apiGroups: [networking.k8s.io]
    resources: [networkpolicies]
    verbs: [list, watch]
  - apiGroups: [networking.k8s.io]
    resources: [ingressclasses]
    verbs: [list, watch]
  - apiGroups: [networking.k8s.io]
    resources: [ingresses]
    verbs: [get, list, watch]
  - apiGroups: [networking.k8s.io]
    resources: [ingresses/status]
    verbs: [patch]
  - apiGroups: [apps]
    resources: [statefulsets]
    verbs: [get]
  - apiGroups: [k8s.cni.cncf.io]
    resources: [network-attachment-definitions]
    verbs: [get]
  # k8s-neutron status lists them.
  - apiGroups: [""]
    resources: [events]
    verbs: [create, patch, list]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: k8s-neutron-controller
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: k8s-neutron-controller}
subjects:
  - {kind: ServiceAccount, name: k8s-neutron-controller, namespace: k8s-neutron}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: k8s-neutron-controller
  namespace: k8s-neutron
rules:
  # Kubernetes cannot limit "create" by name.
  - apiGroups: [""]
    resources: [secrets, configmaps]
    verbs: [create]
  - apiGroups: [""]
    resources: [secrets]
    resourceNames: [k8s-neutron-signing-key]
    verbs: [get]
  # The public keys, one for each node, and that of k8s-neutron gc.
  - apiGroups: [""]
    resources: [configmaps]
    verbs: [get, list, watch, patch]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [create]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [k8s-neutron-controller]
    verbs: [get, patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: k8s-neutron-controller
  namespace: k8s-neutron
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: k8s-neutron-controller}
subjects:
  - {kind: ServiceAccount, name: k8s-neutron-controller, namespace: k8s-neutron}
---
# The controller stops writing when it cannot renew its Lease, so an overloaded API server must
# not queue those requests behind all others.
apiVersion: flowcontrol.apiserver.k8s.io/v1
kind: FlowSchema
metadata:
  name: k8s-neutron-leader-election
spec:
  priorityLevelConfiguration: {name: leader-election}
  matchingPrecedence: 200
  distinguisherMethod: {type: ByUser}
  rules:
    - subjects:
        - kind: ServiceAccount
          serviceAccount: {name: k8s-neutron-controller, namespace: k8s-neutron}
      resourceRules:
        - apiGroups: [coordination.k8s.io]
          resources: [leases]
          namespaces: [k8s-neutron]
          verbs: [get, create, patch]
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: k8s-neutron-daemon
  namespace: k8s-neutron
---
apiVersion: v1
kind: Secret
type: kubernetes.io/service-account-token
metadata:
  name: k8s-neutron-daemon-token
  namespace: k8s-neutron
  annotations:
    kubernetes.io/service-account.name: k8s-neutron-daemon
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: k8s-neutron-daemon
rules:
  - apiGroups: [""]
    resources: [pods]
    verbs: [get, list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: k8s-neutron-daemon
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: k8s-neutron-daemon}
subjects:
  - {kind: ServiceAccount, name: k8s-neutron-daemon, namespace: k8s-neutron}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: k8s-neutron-daemon
  namespace: k8s-neutron
rules:
  - apiGroups: [""]
    resources: [configmaps]
    verbs: [list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: k8s-neutron-daemon
  namespace: k8s-neutron
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: k8s-neutron-daemon}
subjects:
  - {kind: ServiceAccount, name: k8s-neutron-daemon, namespace: k8s-neutron}
