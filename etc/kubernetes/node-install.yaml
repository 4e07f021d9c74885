# Lets "k8s-neutron install node" fetch the daemons' token with the kubelet's credential, so that
# nothing has to be copied to a node. "k8s-neutron install controller" applies it after rbac.yaml.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: k8s-neutron-node-install
  namespace: k8s-neutron
rules:
  - apiGroups: [""]
    resources: [secrets]
    resourceNames: [k8s-neutron-daemon-token]
    verbs: [get]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: k8s-neutron-node-install
  namespace: k8s-neutron
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: k8s-neutron-node-install}
subjects:
  - {apiGroup: rbac.authorization.k8s.io, kind: Group, name: "system:nodes"}
