# The values of the chart. docs/in-cluster.md shows how to use them.

# Required: the image that you have built, as in registry.example.org/k8s-neutron:TAG
image: ""
imagePullPolicy: IfNotPresent
# Secrets in the namespace k8s-neutron, as in [{name: registry}]
imagePullSecrets: []

# The API server's own URL, not its cluster IP. By default Helm looks it up in the cluster.
apiServer: ""

cloud:
  # Your Secret in the namespace k8s-neutron, with the key clouds.yaml
  secret: k8s-neutron-cloud
  # The entry of clouds.yaml, if the file has several
  name: ""
  # Another key of the Secret, with the certificates of the cloud's authority
  caFile: ""

# The flags of k8s-neutron bootstrap. With none, each namespace gets a network from 10.244.0.0/16.
bootstrap:
  # If false, controller.options must name the networks, unless an earlier run has made them.
  enabled: true
  # Set at most one of the next four. For dual stack: pools: [10.244.0.0/16, "fd00:244::/48"]
  pools: []
  cidrs: []
  network: ""
  subnets: []
  externalNetwork: ""
  router: ""
  offers: []
  nodeCidrs: []
  # take or leave
  freeGateway: ""
  # From 8 to 29. With 0, the pool keeps its length, which is 24 at first.
  prefixLength: 0

nested:
  # If the nodes are VMs with trunks: their subnets, by name or id
  subnets: []

ingress:
  # Adds the IngressClass, and lets the controller read every Secret, for TLS.
  enabled: false

extraInterfaces:
  # Adds the kind NetworkAttachmentDefinition. Leave it false if Multus has added that kind.
  installCRD: false

controller:
  # Each replica needs a node of its own.
  replicas: 2
  # A controller of a new image starts only when all daemons are ready with that image.
  awaitDaemons: true
  # Options of k8s-neutron.conf.sample by section, as in {controller: {workers: 16}}
  options: {}
  nodeSelector: {}
  # These are added to the tolerations that a cluster without a network needs.
  tolerations: []
  # These are merged into the default requests.
  resources: {}

daemon:
  options: {}
  nodeSelector: {}
  # By default the daemon tolerates every taint. A list replaces that default.
  tolerations: []
  resources: {}
  # How many nodes an upgrade takes at a time: a number, or a percentage
  maxUnavailable: 1

# The pods run nothing, and are a place for k8s-neutron uninstall.
idle: false
