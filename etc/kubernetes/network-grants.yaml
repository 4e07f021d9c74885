# The kind NetworkGrant, and the controller's rights to it. See docs/grants.md.
# Whoever may write a grant can offer anything to any namespace, so no role here allows that.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: networkgrants.k8s-neutron.io
spec:
  group: k8s-neutron.io
  scope: Cluster
  names:
    kind: NetworkGrant
    plural: networkgrants
    singular: networkgrant
    shortNames: [netgrant]
  versions:
    - name: v1
      served: true
      storage: true
      subresources: {status: {}}
      additionalPrinterColumns:
        - {name: Ready, type: string, jsonPath: '.status.conditions[?(@.type=="Ready")].status'}
        - {name: Reason, type: string, jsonPath: '.status.conditions[?(@.type=="Ready")].reason'}
        - {name: Namespaces, type: integer, jsonPath: .status.namespaces}
        - {name: Age, type: date, jsonPath: .metadata.creationTimestamp}
        - {name: Message, type: string, jsonPath: '.status.conditions[?(@.type=="Ready")].message'}
      schema:
        openAPIV3Schema:
          type: object
          description: Offers OpenStack resources to namespaces, and bounds what they may take.
          required: [spec]
          properties:
            spec:
              type: object
              x-kubernetes-validations:
                - rule: (has(self.namespaces) && size(self.namespaces) > 0) || has(self.namespaceSelector)
                  message: write namespaces, or a namespaceSelector
              properties:
                namespaces:
                  description: The namespaces that get the offers. * stands for all.
                  type: array
                  maxItems: 1000
                  items:
                    type: string
                    maxLength: 63
                    pattern: '^(\*|[a-z0-9]([a-z0-9-]*[a-z0-9])?)$'
                namespaceSelector:
                  description: Further namespaces. Whoever may label a namespace can make it match.
                  type: object
                  x-kubernetes-map-type: atomic
                  x-kubernetes-validations:
                    - rule: >-
                        (has(self.matchLabels) && size(self.matchLabels) > 0) ||
                        (has(self.matchExpressions) && size(self.matchExpressions) > 0)
                      message: 'write matchLabels or matchExpressions. For all, write namespaces: ["*"]'
                  properties:
                    matchLabels:
                      type: object
                      maxProperties: 32
                      additionalProperties: {type: string, maxLength: 63}
                    matchExpressions:
                      type: array
                      maxItems: 32
                      items:
                        type: object
                        required: [key, operator]
                        x-kubernetes-validations:
                          - rule: >-
                              (self.operator in ["In", "NotIn"]) ==
                              (has(self.values) && size(self.values) > 0)
                            message: In and NotIn need values, and Exists and DoesNotExist take none
                        properties:
                          key: {type: string, minLength: 1, maxLength: 317}
                          operator: {type: string, enum: [In, NotIn, Exists, DoesNotExist]}
                          values:
                            type: array
                            maxItems: 256
                            items: {type: string, maxLength: 63}
                subnets:
                  description: Subnets or networks for k8s-neutron.io/subnet, by name or id.
                  type: array
                  maxItems: 64
                  items: {type: string, minLength: 1, maxLength: 255}
                freeGateway:
                  description: >-
                    For a subnet whose gateway address no Neutron port has. Take makes the cluster's
                    router that gateway. Leave says that a physical router has the address.
                  type: string
                  enum: [Take, Leave]
                extraSubnets:
                  description: Subnets or networks for extra interfaces, by name or id.
                  type: array
                  maxItems: 64
                  items: {type: string, minLength: 1, maxLength: 255}
                securityGroups:
                  description: Groups for k8s-neutron.io/security-groups, by name or id.
                  type: array
                  maxItems: 64
                  items: {type: string, minLength: 1, maxLength: 255}
                addresses:
                  description: Addresses or ranges that pods may ask for on a shared subnet.
                  type: array
                  maxItems: 256
                  items:
                    type: string
                    maxLength: 64
                    pattern: '^[0-9a-fA-F:.]+(/[0-9]{1,3})?$'
                macAddresses:
                  description: The first octets of MACs for extra interfaces. * stands for any.
                  type: array
                  maxItems: 64
                  items:
                    type: string
                    maxLength: 17
                    pattern: '^(\*|[0-9a-fA-F]{2}(:[0-9a-fA-F]{2}){0,5})$'
                floatingIPs:
                  description: Floating IPs, or ranges of them, that Services and pods may name.
                  type: array
                  maxItems: 256
                  items:
                    type: string
                    maxLength: 18
                    pattern: '^([0-9]{1,3}\.){3}[0-9]{1,3}(/[0-9]{1,2})?$'
                podFloatingIPs:
                  description: Whether pods may have a k8s-neutron.io/floating-ip.
                  type: boolean
                floatingSecurityGroups:
                  description: Groups that a pod with a floating IP joins, by name or id.
                  type: array
                  maxItems: 64
                  items: {type: string, minLength: 1, maxLength: 255}
                projects:
                  description: Keystone projects for k8s-neutron.io/project, by name or id.
                  type: array
                  maxItems: 64
                  items: {type: string, minLength: 1, maxLength: 255}
                egressIPs:
                  description: Values for k8s-neutron.io/egress-ip. Each is auto or an address.
                  type: array
                  maxItems: 64
                  items:
                    type: string
                    maxLength: 15
                    pattern: '^(auto|([0-9]{1,3}\.){3}[0-9]{1,3})$'
                bridges:
                  description: OVS bridges and their VLANs, for definitions of the type ovs.
                  type: array
                  maxItems: 16
                  items:
                    type: object
                    required: [name, vlans]
                    properties:
                      name:
                        type: string
                        maxLength: 63
                        pattern: '^[A-Za-z0-9]([A-Za-z0-9_.-]*[A-Za-z0-9])?$'
                        x-kubernetes-validations:
                          - rule: self != "br-int"
                            message: br-int has the ports of VMs and pods. Name another bridge
                      vlans:
                        description: Each is an id, a range such as 200-299, or all. 0 is untagged.
                        type: array
                        minItems: 1
                        maxItems: 32
                        items:
                          x-kubernetes-int-or-string: true
                          minimum: 0
                          maximum: 4095
                          pattern: '^(all|[0-9]{1,4}(-[0-9]{1,4})?)$'
                shares:
                  description: >-
                    The most that each of the namespaces may have, as a number or a percentage.
                    It replaces the section [shares] of the controller's configuration.
                  type: object
                  properties:
                    ports:
                      x-kubernetes-int-or-string: true
                      minimum: 0
                      maximum: 999999999
                      pattern: '^([0-9]{1,9}|([1-9][0-9]?|100)%)$'
                    loadBalancers:
                      x-kubernetes-int-or-string: true
                      minimum: 0
                      maximum: 999999999
                      pattern: '^([0-9]{1,9}|([1-9][0-9]?|100)%)$'
                    floatingIPs:
                      x-kubernetes-int-or-string: true
                      minimum: 0
                      maximum: 999999999
                      pattern: '^([0-9]{1,9}|([1-9][0-9]?|100)%)$'
                    securityGroups:
                      x-kubernetes-int-or-string: true
                      minimum: 0
                      maximum: 999999999
                      pattern: '^([0-9]{1,9}|([1-9][0-9]?|100)%)$'
                    securityGroupRules:
                      x-kubernetes-int-or-string: true
                      minimum: 0
                      maximum: 999999999
                      pattern: '^([0-9]{1,9}|([1-9][0-9]?|100)%)$'
            status:
              type: object
              properties:
                observedGeneration: {type: integer}
                namespaces:
                  description: The number of namespaces that the version in force is for.
                  type: integer
                conditions:
                  description: Ready is True if the latest version is wholly in force.
                  type: array
                  x-kubernetes-list-type: map
                  x-kubernetes-list-map-keys: [type]
                  items:
                    type: object
                    required: [type, status]
                    properties:
                      type: {type: string}
                      status: {type: string, enum: ["True", "False"]}
                      reason: {type: string}
                      message: {type: string}
                      observedGeneration: {type: integer}
                      lastTransitionTime: {type: string, format: date-time}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: k8s-neutron-controller-grants
rules:
  - apiGroups: [k8s-neutron.io]
    resources: [networkgrants]
    verbs: [list, watch]
  - apiGroups: [k8s-neutron.io]
    resources: [networkgrants/status]
    verbs: [patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: k8s-neutron-controller-grants
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: k8s-neutron-controller-grants}
subjects:
  - {kind: ServiceAccount, name: k8s-neutron-controller, namespace: k8s-neutron}
