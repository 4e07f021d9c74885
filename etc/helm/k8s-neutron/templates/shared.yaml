{{- /* The manifests that every kind of installation has. */ -}}
{{- $objects := list -}}
{{- range include "k8s-neutron.objects" (list . "kubernetes/rbac.yaml") | fromJsonArray -}}
  {{- /*
  The namespace has the signing key, and so must outlive the release. The Secrets are tokens for
  systemd's units, and pods get tokens that expire.
  */ -}}
  {{- if not (has .kind (list "Namespace" "Secret")) -}}
    {{- $objects = append $objects . -}}
  {{- end -}}
{{- end -}}

{{- range include "k8s-neutron.objects" (list . "kubernetes/network-grants.yaml") | fromJsonArray -}}
  {{- /* The grants must outlive the release, as the pods that use them do. */ -}}
  {{- if eq .kind "CustomResourceDefinition" -}}
    {{- $_ := set .metadata "annotations" (dict "helm.sh/resource-policy" "keep") -}}
  {{- end -}}
  {{- $objects = append $objects . -}}
{{- end -}}

{{- if .Values.ingress.enabled -}}
  {{- $objects = concat $objects (include "k8s-neutron.objects" (list . "kubernetes/ingress.yaml") | fromJsonArray) -}}
{{- end -}}

{{- if .Values.extraInterfaces.installCRD -}}
  {{- range include "k8s-neutron.objects" (list . "kubernetes/network-attachment-definitions.yaml") | fromJsonArray -}}
    {{- /* The deletion of a kind would delete the users' objects of that kind. */ -}}
    {{- $_ := set .metadata "annotations" (dict "helm.sh/resource-policy" "keep") -}}
    {{- $objects = append $objects . -}}
  {{- end -}}
{{- end -}}
{{- include "k8s-neutron.documents" $objects -}}
