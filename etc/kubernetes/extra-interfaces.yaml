# Lets the daemons write pods' network-status, and advertise bridges. Apply it after rbac.yaml.
# RBAC cannot name fields, so the policy, which needs Kubernetes 1.30, narrows it to just those.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: k8s-neutron-daemon
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - apiGroups: [""]
        apiVersions: [v1]
        operations: [UPDATE]
        resources: [pods/status, nodes/status]
  matchConditions:
    - name: daemon
      expression: request.userInfo.username == "system:serviceaccount:k8s-neutron:k8s-neutron-daemon"
  variables:
    - name: pairs
      expression: "[[dyn(object), dyn(oldObject)], [dyn(oldObject), dyn(object)]]"
  validations:
    - message: A k8s-neutron daemon may change no metadata but a pod's network-status.
      expression: >-
        variables.pairs.all(p, p[0].metadata.all(field,
          field in ["managedFields", "resourceVersion", "generation"] || (field == "annotations"
            ? p[0].metadata.annotations.all(key, key == "k8s.v1.cni.cncf.io/network-status" ||
                p[1].metadata.?annotations[?key] == optional.of(p[0].metadata.annotations[key]))
            : p[1].metadata[?field] == optional.of(p[0].metadata[field]))))
    - message: A k8s-neutron daemon may change no status but a Node's bridge resources.
      expression: >-
        variables.pairs.all(p, p[0].status.all(field,
          field in ["capacity", "allocatable"]
            ? p[0].status[field].all(key, key.startsWith("ovs-cni.network.kubevirt.io/") ||
                p[1].status[?field][?key] == optional.of(p[0].status[field][key]))
            : p[1].status[?field] == optional.of(p[0].status[field])))
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: k8s-neutron-daemon
spec:
  policyName: k8s-neutron-daemon
  validationActions: [Deny]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: k8s-neutron-daemon-extras
rules:
  - apiGroups: [""]
    resources: [pods/status, nodes/status]
    verbs: [patch]
  - apiGroups: [""]
    resources: [nodes]
    verbs: [get]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: k8s-neutron-daemon-extras
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: k8s-neutron-daemon-extras}
subjects:
  - {kind: ServiceAccount, name: k8s-neutron-daemon, namespace: k8s-neutron}
