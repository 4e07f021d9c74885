{{/* The daemon's DaemonSet. */}}
{{- define "k8s-neutron.daemon" -}}
  {{- $values := .Values.daemon -}}
  {{- $objects := include "k8s-neutron.objects" (list . "in-cluster/daemon.yaml") | fromJsonArray -}}
  {{- $spec := (first $objects).spec -}}
  {{- $_ := set $spec "updateStrategy" (dict "rollingUpdate" (pick $values "maxUnavailable")) -}}
  {{- with $values.tolerations -}}
    {{- $_ = set $spec.template.spec "tolerations" . -}}
  {{- end -}}

  {{- $options := $values.options | default dict -}}
  {{- $ports := dict "health" (dig "cni_health_server" "port" "" $options) "metrics" (dig "prometheus_exporter" "cni_exporter_port" "" $options) -}}
  {{- include "k8s-neutron.applyValues" (dict "root" . "role" "daemon" "template" $spec.template "ports" $ports) -}}
  {{- if .Values.idle -}}
    {{- $_ = unset $spec.template.spec "initContainers" -}}
  {{- end -}}
  {{- include "k8s-neutron.documents" $objects -}}
{{- end -}}
