# The Network Plumbing Working Group's kind of object. Skip this if Multus has installed it.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: network-attachment-definitions.k8s.cni.cncf.io
spec:
  group: k8s.cni.cncf.io
  scope: Namespaced
  names:
    kind: NetworkAttachmentDefinition
    plural: network-attachment-definitions
    singular: network-attachment-definition
    shortNames: [nad, net-attach-def]
  versions:
    - name: v1
      served: true
      storage: true
      schema:
        openAPIV3Schema:
          type: object
          description: A network that pods can ask for in k8s.v1.cni.cncf.io/networks.
          properties:
            spec:
              type: object
              properties:
                config:
                  type: string
                  description: A CNI configuration, as JSON.
