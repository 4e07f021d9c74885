# Our IngressClass. Apply it after rbac.yaml.
apiVersion: networking.k8s.io/v1
kind: IngressClass
metadata:
  name: k8s-neutron
spec:
  controller: k8s-neutron.io/ingress
---
# For TLS. To narrow it, replace the ClusterRoleBinding with a RoleBinding in each namespace.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: k8s-neutron-controller-tls
rules:
  - apiGroups: [""]
    resources: [secrets]
    verbs: [get]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: k8s-neutron-controller-tls
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: k8s-neutron-controller-tls}
subjects:
  - {kind: ServiceAccount, name: k8s-neutron-controller, namespace: k8s-neutron}
