# What the controller's init container needs beyond rbac.yaml. No other installation runs it.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: k8s-neutron-controller-init
  namespace: k8s-neutron
rules:
  - apiGroups: [apps]
    resources: [daemonsets]
    resourceNames: [k8s-neutron-daemon]
    verbs: [get]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [k8s-neutron-bootstrap]
    verbs: [get, patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: k8s-neutron-controller-init
  namespace: k8s-neutron
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: k8s-neutron-controller-init}
subjects:
  - {kind: ServiceAccount, name: k8s-neutron-controller, namespace: k8s-neutron}
