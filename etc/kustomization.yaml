# k8s-neutron inside the cluster. Yours names the image and adds two Secrets: docs/kustomize.md.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - kubernetes/rbac.yaml
  - kubernetes/network-grants.yaml
  - in-cluster/controller.yaml
  - in-cluster/daemon.yaml
patches:
  - patch: |
      apiVersion: v1
      kind: Namespace
      metadata:
        name: k8s-neutron
        labels: {pod-security.kubernetes.io/enforce: privileged}
  # Pods get tokens that expire, so those for systemd's units are left out.
  - target: {kind: Secret, name: k8s-neutron-.*-token}
    patch: |
      $patch: delete
      apiVersion: v1
      kind: Secret
      metadata: {name: any}
