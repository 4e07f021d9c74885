{{/* The configuration files of the controller and the daemon. */}}

{{- define "k8s-neutron.controllerConfig" -}}
  {{- $cloud := .Values.cloud -}}
  {{- $neutron := dict "clouds_file" "/etc/openstack/clouds.yaml" -}}
  {{- with $cloud.name -}}
    {{- $_ := set $neutron "cloud" . -}}
  {{- end -}}
  {{- with $cloud.caFile -}}
    {{- $_ := set $neutron "cafile" (printf "/etc/openstack/%s" .) -}}
  {{- end -}}
  {{- $sections := dict "neutron" $neutron -}}
  {{- with .Values.nested.subnets -}}
    {{- $_ := set $sections "pod_vif_nested" (dict "worker_nodes_subnets" .) -}}
  {{- end -}}
  {{- include "k8s-neutron.config" (dict "root" . "role" "controller" "sections" $sections) -}}
{{- end -}}

{{- define "k8s-neutron.daemonConfig" -}}
  {{- include "k8s-neutron.config" (dict "root" . "role" "daemon" "sections" dict) -}}
{{- end -}}

{{/* Takes root, role and sections. Adds what both roles have, and then the role's options. */}}
{{- define "k8s-neutron.config" -}}
  {{- $kubernetes := dict "api_root" (include "k8s-neutron.apiServer" .root) -}}
  {{- if .root.Values.nested.subnets -}}
    {{- $_ := set $kubernetes "pod_vif_driver" "nested-vlan" -}}
  {{- end -}}
  {{- $options := (get .root.Values .role).options | default dict | deepCopy -}}
  {{- range $section, $entries := mergeOverwrite (set .sections "kubernetes" $kubernetes) $options -}}
    {{- printf "[%s]\n" $section -}}
    {{- range $key, $value := $entries -}}
      {{- $items := list -}}
      {{- range kindIs "slice" $value | ternary $value (list $value) -}}
        {{- /* toString would write a large number as 1e+06. */ -}}
        {{- $items = append $items (kindIs "string" . | ternary . (toJson .)) -}}
      {{- end -}}
      {{- printf "%s = \"%s\"\n" $key (join ", " $items | replace "$" "$$") -}}
    {{- end -}}
  {{- end -}}
{{- end -}}

{{/*
Returns the URL that kubeadm gives to joining nodes, or else that of the only API server. One of
several would be a single point of failure.
*/}}
{{- define "k8s-neutron.apiServer" -}}
  {{- $url := .Values.apiServer -}}
  {{- if not $url -}}
    {{- $info := lookup "v1" "ConfigMap" "kube-public" "cluster-info" | dig "data" "kubeconfig" "" -}}
    {{- range fromYaml $info | dig "clusters" list -}}
      {{- $url = dig "cluster" "server" "" . -}}
    {{- end -}}
  {{- end -}}
  {{- if not $url -}}
    {{- $slice := lookup "discovery.k8s.io/v1" "EndpointSlice" "default" "kubernetes" -}}
    {{- if eq (len ($slice.endpoints | default list)) 1 -}}
      {{- $form := eq $slice.addressType "IPv6" | ternary "https://[%s]:%v" "https://%s:%v" -}}
      {{- $url = printf $form (first (first $slice.endpoints).addresses) (first $slice.ports).port -}}
    {{- end -}}
  {{- end -}}
  {{- required "apiServer: the chart cannot find one address of the API server. Add the URL at which the nodes reach it, as in: --set apiServer=https://192.0.2.10:6443" $url -}}
{{- end -}}
