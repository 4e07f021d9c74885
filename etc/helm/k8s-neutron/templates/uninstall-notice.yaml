# helm uninstall prints the names of the objects that it keeps, so this name is a message.
# A hook that refused to uninstall would leave the release in a state that takes no upgrade.
apiVersion: v1
kind: ConfigMap
metadata:
  name: helm-uninstall-removes-nothing-from-openstack
  namespace: k8s-neutron
  annotations:
    helm.sh/resource-policy: keep
data:
  README: |
    helm uninstall leaves the cluster's ports, networks, router and load balancers in OpenStack,
    and leaves the signing key in this namespace. A new helm install carries on with them.

    Only "k8s-neutron uninstall --yes" removes them from OpenStack. To run that command, install
    the chart with --set idle=true, and follow "Uninstall" in docs/in-cluster.md.
