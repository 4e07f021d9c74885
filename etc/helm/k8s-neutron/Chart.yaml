apiVersion: v2
name: k8s-neutron
description: The Kubernetes network for OpenStack clouds. Pods are Neutron ports beside VMs.
type: application
version: 0.2.0
appVersion: 0.2.0
kubeVersion: ">=1.31.0-0"
