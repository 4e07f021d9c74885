# The pods run nothing, and are a place for k8s-neutron bootstrap, doctor and uninstall.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
patches:
  - target: {kind: Deployment|DaemonSet, name: k8s-neutron-.*}
    patch: |
      - {op: replace, path: /spec/template/spec/containers/0/command, value: [sleep, infinity]}
      - {op: remove, path: /spec/template/spec/containers/0/startupProbe}
      - {op: remove, path: /spec/template/spec/containers/0/livenessProbe}
      - {op: remove, path: /spec/template/spec/containers/0/readinessProbe}
      - {op: add, path: /spec/template/spec/terminationGracePeriodSeconds, value: 1}
  - target: {kind: DaemonSet, name: k8s-neutron-daemon}
    patch: |
      - {op: remove, path: /spec/template/spec/initContainers}
