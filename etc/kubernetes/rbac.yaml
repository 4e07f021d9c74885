# The accounts of the controller and the daemons, with no more than they need, and at the end
# the admission policies that keep tenants from harming the nodes, and nodes from harming each other.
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
    resources: [pods/status, services/status, namespaces/status]
    verbs: [patch]
  - apiGroups: [""]
    resources: [nodes, namespaces, services]
    verbs: [get, list, watch]
  # The ports and floating IPs that a namespace keeps count against its ResourceQuotas.
  - apiGroups: [""]
    resources: [resourcequotas]
    verbs: [list]
  # It writes those of Services of VMs. An admission policy below keeps it from all others.
  - apiGroups: [discovery.k8s.io]
    resources: [endpointslices]
    verbs: [list, watch, create, patch, delete]
  - apiGroups: [networking.k8s.io]
    resources: [servicecidrs]
    verbs: [list]
  # An admission policy below limits the patch to the annotation with a policy's status.
  - apiGroups: [networking.k8s.io]
    resources: [networkpolicies]
    verbs: [list, watch, patch]
  - apiGroups: [policy.networking.k8s.io]
    resources: [clusternetworkpolicies]
    verbs: [list, watch]
  - apiGroups: [policy.networking.k8s.io]
    resources: [clusternetworkpolicies/status]
    verbs: [patch]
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
  # k8s-neutron doctor checks the admission policies below.
  - apiGroups: [admissionregistration.k8s.io]
    resources: [validatingadmissionpolicies, validatingadmissionpolicybindings]
    verbs: [list]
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
  # The signing key, and the credential of each tenant project, whose name has the project's id.
  - apiGroups: [""]
    resources: [secrets]
    verbs: [get]
  # Before Kubernetes 1.33, only the refusal of a dry run tells the Service range.
  - apiGroups: [""]
    resources: [services]
    verbs: [create]
  # The public keys, one for each node, and that of k8s-neutron gc.
  - apiGroups: [""]
    resources: [configmaps]
    verbs: [get, list, watch, patch]
  # The daemons' reports of ports that have lost their binding.
  - apiGroups: [""]
    resources: [events]
    verbs: [watch]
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
# All nodes share this account, so it reads no pod and writes nothing. For those, each daemon logs
# in as its node's kubelet.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: k8s-neutron-daemon-services
rules:
  # For the pods' Service tables. The Namespace has the operator's offer of external IPs.
  - apiGroups: [""]
    resources: [services]
    verbs: [list, watch]
  - apiGroups: [discovery.k8s.io]
    resources: [endpointslices]
    verbs: [list, watch]
  - apiGroups: [""]
    resources: [namespaces]
    resourceNames: [kube-system]
    verbs: [list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: k8s-neutron-daemon-services
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: k8s-neutron-daemon-services}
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
---
# The admission policies need Kubernetes 1.31. They come last, so that an older cluster has
# accepted everything else when it refuses them. See docs/security.md.
#
# kube-proxy sends a node's own connections to any Service that lists their destination in
# externalIPs. So a Service may gain only addresses that the operator offers.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: k8s-neutron-external-ips
spec:
  failurePolicy: Fail
  paramKind: {apiVersion: v1, kind: Namespace}
  matchConstraints:
    resourceRules:
      - apiGroups: [""]
        apiVersions: [v1]
        operations: [CREATE, UPDATE]
        resources: [services]
  matchConditions:
    - name: external-ips-change
      expression: >-
        has(object.spec.externalIPs) && (oldObject == null ||
          object.spec.externalIPs != oldObject.spec.?externalIPs.orValue([]))
  variables:
    - name: offers
      expression: >-
        params.metadata.?annotations[?"k8s-neutron.io/offered-external-ips"].orValue("")
          .findAll("[^,\\s]+")
    - name: previous
      expression: "oldObject == null ? [] : oldObject.spec.?externalIPs.orValue([])"
    - name: refused
      expression: >-
        object.spec.externalIPs.filter(address, !(address in variables.previous) &&
          !(isIP(address) && variables.offers.exists(offer, isCIDR(offer)
            ? cidr(offer).containsIP(ip(address))
            : isIP(offer) && ip(offer) == ip(address))))
  validations:
    - expression: size(variables.refused) == 0
      messageExpression: >-
        "spec.externalIPs: " + variables.refused[0] + " is not offered in this cluster. " +
        "Use the type LoadBalancer, or ask the operator to add the address to the annotation " +
        "k8s-neutron.io/offered-external-ips of the namespace kube-system."
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: k8s-neutron-external-ips
spec:
  policyName: k8s-neutron-external-ips
  validationActions: [Deny]
  # A missing parameter would either block every Service or allow every address.
  # The offer is therefore on kube-system, which cannot be deleted.
  paramRef: {name: kube-system, parameterNotFoundAction: Deny}
---
# containerd parses a pod's bandwidth annotations both to create and to remove its network.
# With a value that containerd refuses, the pod neither starts nor can be deleted.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: k8s-neutron-bandwidth
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - apiGroups: [""]
        apiVersions: [v1]
        operations: [CREATE, UPDATE]
        resources: [pods]
  matchConditions:
    - name: annotated-and-on-pod-network
      expression: has(object.metadata.annotations) && !object.spec.?hostNetwork.orValue(false)
  variables:
    - name: values
      expression: object.metadata.annotations
    - name: changed
      expression: >-
        ["kubernetes.io/ingress-bandwidth", "kubernetes.io/egress-bandwidth"].filter(key,
          key in variables.values && (oldObject == null ||
            oldObject.metadata.?annotations[?key] != optional.of(variables.values[key])))
    # containerd rounds up to whole bits, and then accepts 1k to 1P. The length and the exponent
    # are checked first, since the API server would compute all digits of 1e999999999.
    - name: refused
      expression: >-
        variables.changed.filter(key, !(
          size(variables.values[key]) <= 64 &&
          !variables.values[key].matches("[eE][+-]?0*[1-9][0-9]{2}") &&
          isQuantity(variables.values[key]) &&
          quantity(variables.values[key]).isGreaterThan(quantity("999")) &&
          !quantity(variables.values[key]).isGreaterThan(quantity("1P"))))
  validations:
    - expression: size(variables.refused) == 0
      messageExpression: >-
        "The annotation " + variables.refused[0] + " is not a valid bandwidth. " +
        "Write bits per second from 1k to 1P, as in: 10M"
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: k8s-neutron-bandwidth
spec:
  policyName: k8s-neutron-bandwidth
  validationActions: [Deny]
---
# A NetworkPolicy has no status, so the controller writes an annotation, and may write nothing else.
# Others may copy or remove the annotation. They may not claim that this or a later version is in force.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: k8s-neutron-policy-status
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - apiGroups: [networking.k8s.io]
        apiVersions: [v1]
        operations: [UPDATE]
        resources: [networkpolicies]
  variables:
    - name: byController
      expression: >-
        request.userInfo.username == "system:serviceaccount:k8s-neutron:k8s-neutron-controller"
    - name: after
      expression: object.metadata.?annotations.orValue({})
    - name: before
      expression: oldObject.metadata.?annotations.orValue({})
    - name: status
      expression: variables.after[?"k8s-neutron.io/status.v1"].orValue("")
  validations:
    - message: The controller may change only the annotation k8s-neutron.io/status.v1 of a NetworkPolicy.
      expression: >-
        !variables.byController || (object.spec == oldObject.spec &&
          object.metadata.?labels.orValue({}) == oldObject.metadata.?labels.orValue({}) &&
          object.metadata.?finalizers.orValue([]) == oldObject.metadata.?finalizers.orValue([]) &&
          object.metadata.?ownerReferences.orValue([]) == oldObject.metadata.?ownerReferences.orValue([]) &&
          [variables.after, variables.before].all(annotations, annotations.all(key,
            key == "k8s-neutron.io/status.v1" || variables.after[?key] == variables.before[?key])))
    - message: >-
        Only the controller may say that a NetworkPolicy is in force. Leave out the annotation
        k8s-neutron.io/status.v1.
      expression: >-
        variables.byController ||
          variables.status == variables.before[?"k8s-neutron.io/status.v1"].orValue("") ||
          !variables.status.startsWith(object.metadata.uid + "/") ||
          !variables.status.matches("^[^/]+/[0-9]{1,18}/[0-9a-f]+ InForce:") ||
          int(variables.status.split("/")[1]) < object.metadata.generation
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: k8s-neutron-policy-status
spec:
  policyName: k8s-neutron-policy-status
  validationActions: [Deny]
---
# Every kubelet, and kube-proxy, may write any Event. So only a node itself may write its daemon's
# reports, or take the name of its report on the Service tables.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: k8s-neutron-reports
spec:
  failurePolicy: Fail
  matchConstraints:
    namespaceSelector:
      matchLabels: {kubernetes.io/metadata.name: k8s-neutron}
    resourceRules:
      - apiGroups: [""]
        apiVersions: [v1]
        operations: [CREATE, UPDATE]
        resources: [events]
  matchConditions:
    - name: report
      expression: >-
        object != oldObject && [object, oldObject].exists(event, event != null &&
          (event.?reason.orValue("") in ["PortUnbound", "ServicesTranslated"] ||
            event.metadata.name.startsWith("services-")))
  variables:
    - name: node
      expression: object.?source.?host.orValue("")
    - name: name
      expression: object.metadata.name
  validations:
    - message: Only a node's own kubelet may write that node's reports.
      expression: >-
        request.userInfo.username == "system:node:" + variables.node &&
          (oldObject == null || oldObject.?source.?host.orValue("") == variables.node)
    # A name that would be too long is cut, and ends with a hash.
    - message: An Event whose name begins with services- must be named after its own node.
      expression: >-
        !variables.name.startsWith("services-") || (size(variables.node) > 244
          ? variables.name.startsWith("services-" + variables.node.substring(0, 128))
          : variables.name == "services-" + variables.node)
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: k8s-neutron-reports
spec:
  policyName: k8s-neutron-reports
  validationActions: [Deny]
---
# The right to patch a Namespace's status covers its labels too, such as the Pod Security level.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: k8s-neutron-namespaces
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - apiGroups: [""]
        apiVersions: [v1]
        operations: [UPDATE]
        resources: [namespaces/status]
  matchConditions:
    - name: controller
      expression: >-
        request.userInfo.username == "system:serviceaccount:k8s-neutron:k8s-neutron-controller"
  variables:
    - name: after
      expression: object.metadata.?annotations.orValue({})
    - name: before
      expression: oldObject.metadata.?annotations.orValue({})
  validations:
    - message: The controller may not change a Namespace's labels.
      expression: object.metadata.?labels.orValue({}) == oldObject.metadata.?labels.orValue({})
    - message: The controller may change only the annotations that it shows on a Namespace.
      expression: >-
        [variables.after, variables.before].all(annotations, annotations.all(key,
          key in ["k8s-neutron.io/egress-ip-address", "k8s-neutron.io/own-subnets",
            "k8s-neutron.io/peer-group-ids"] ||
            variables.after[?key] == variables.before[?key]))
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: k8s-neutron-namespaces
spec:
  policyName: k8s-neutron-namespaces
  validationActions: [Deny]
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: k8s-neutron-endpoint-slices
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - apiGroups: [discovery.k8s.io]
        apiVersions: [v1]
        operations: [CREATE, UPDATE, DELETE]
        resources: [endpointslices]
  matchConditions:
    - name: controller
      expression: >-
        request.userInfo.username == "system:serviceaccount:k8s-neutron:k8s-neutron-controller"
  validations:
    - message: The controller may write only EndpointSlices that are managed by k8s-neutron.io.
      expression: >-
        [object, oldObject].all(slice, slice == null ||
          slice.metadata.?labels[?"endpointslice.kubernetes.io/managed-by"].orValue("") ==
            "k8s-neutron.io")
    - message: The controller may not add endpoints to the API server's Service.
      expression: >-
        object == null || request.namespace != "default" ||
          object.metadata.?labels[?"kubernetes.io/service-name"].orValue("") != "kubernetes"
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: k8s-neutron-endpoint-slices
spec:
  policyName: k8s-neutron-endpoint-slices
  validationActions: [Deny]
