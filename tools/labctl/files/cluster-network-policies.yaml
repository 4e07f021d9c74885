# The lab's definition of ClusterNetworkPolicy, with the fields of the API's experimental channel.
# It checks the shape and the sizes. Real clusters install the definition that Kubernetes publishes.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: clusternetworkpolicies.policy.networking.k8s.io
  annotations:
    api-approved.kubernetes.io: "unapproved, for tests only"
spec:
  group: policy.networking.k8s.io
  scope: Cluster
  names:
    kind: ClusterNetworkPolicy
    plural: clusternetworkpolicies
    shortNames: [cnp]
  versions:
    - name: v1alpha2
      served: true
      storage: true
      subresources: {status: {}}
      additionalPrinterColumns:
        - {name: Tier, type: string, jsonPath: .spec.tier}
        - {name: Priority, type: integer, jsonPath: .spec.priority}
      schema:
        openAPIV3Schema:
          type: object
          required: [spec]
          properties:
            spec:
              type: object
              required: [tier, priority, subject]
              properties:
                tier: {type: string, enum: [Admin, Baseline]}
                priority: {type: integer, minimum: 0, maximum: 1000}
                subject: &pod-peer
                  type: object
                  minProperties: 1
                  maxProperties: 1
                  properties:
                    namespaces: &selector
                      type: object
                      properties:
                        matchLabels: {type: object, additionalProperties: {type: string}}
                        matchExpressions:
                          type: array
                          items:
                            type: object
                            required: [key, operator]
                            properties:
                              key: {type: string}
                              operator: {type: string}
                              values: {type: array, items: {type: string}}
                    pods: &pods
                      type: object
                      required: [podSelector]
                      properties:
                        namespaceSelector: *selector
                        podSelector: *selector
                ingress:
                  type: array
                  maxItems: 25
                  items:
                    type: object
                    required: [action, from]
                    properties:
                      name: &name {type: string, maxLength: 100}
                      action: &action {type: string, enum: [Accept, Deny, Pass]}
                      from: {type: array, minItems: 1, maxItems: 25, items: *pod-peer}
                      protocols: &protocols
                        type: array
                        minItems: 1
                        maxItems: 25
                        items:
                          type: object
                          minProperties: 1
                          maxProperties: 1
                          properties:
                            destinationNamedPort: {type: string}
                            tcp: &transport
                              type: object
                              minProperties: 1
                              properties:
                                destinationPort:
                                  type: object
                                  minProperties: 1
                                  maxProperties: 1
                                  properties:
                                    number: &port {type: integer, minimum: 1, maximum: 65535}
                                    range:
                                      type: object
                                      required: [start, end]
                                      properties: {start: *port, end: *port}
                                      x-kubernetes-validations:
                                        - rule: self.start < self.end
                            udp: *transport
                            sctp: *transport
                egress:
                  type: array
                  maxItems: 25
                  items:
                    type: object
                    required: [action, to]
                    properties:
                      name: *name
                      action: *action
                      protocols: *protocols
                      to:
                        type: array
                        minItems: 1
                        maxItems: 25
                        items:
                          type: object
                          minProperties: 1
                          maxProperties: 1
                          properties:
                            namespaces: *selector
                            pods: *pods
                            nodes: *selector
                            networks: &texts
                              {type: array, minItems: 1, maxItems: 25, items: {type: string}}
                            domainNames: *texts
            status:
              type: object
              required: [conditions]
              properties:
                conditions:
                  type: array
                  x-kubernetes-list-type: map
                  x-kubernetes-list-map-keys: [type]
                  items:
                    type: object
                    required: [type, status, reason, message, lastTransitionTime]
                    properties:
                      type: {type: string}
                      status: {type: string, enum: ["True", "False", Unknown]}
                      reason: {type: string, pattern: "^[A-Za-z]+$"}
                      message: {type: string, maxLength: 32768}
                      observedGeneration: {type: integer}
                      lastTransitionTime: {type: string, format: date-time}
