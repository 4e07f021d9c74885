{{/*
The chart has no manifests of its own for what kustomize also installs. It reads them through the
links in files/, and applies the values to them.
*/}}

{{/* Takes the root and a path in files/. Returns the file's objects as a JSON list. */}}
{{- define "k8s-neutron.objects" -}}
  {{- $path := printf "files/%s" (last .) -}}
  {{- $advice := printf "The chart lacks %s. Copy the chart with its links resolved: helm package does that." $path -}}
  {{- $objects := list -}}
  {{- range regexSplit `(?m)^---\s*$` ((first .).Files.Get $path | required $advice) -1 -}}
    {{- $objects = append $objects (fromYaml .) -}}
  {{- end -}}
  {{- toJson (compact $objects) -}}
{{- end -}}

{{/* Takes a list of objects. Returns them as YAML documents. */}}
{{- define "k8s-neutron.documents" -}}
  {{- range . -}}
    {{- printf "---\n%s\n" (toYaml .) -}}
  {{- end -}}
{{- end -}}

{{/*
Takes root, role (controller or daemon), template (the pods') and ports (numbers by the name of a
container port). Changes the template as both roles need.
*/}}
{{- define "k8s-neutron.applyValues" -}}
  {{- $values := .root.Values -}}
  {{- $own := get $values .role -}}
  {{- $pod := .template.spec -}}
  {{- $main := first $pod.containers -}}

  {{- /* A changed configuration replaces the pods. */ -}}
  {{- $sum := include (printf "k8s-neutron.%sConfig" .role) .root | sha256sum -}}
  {{- $_ := mergeOverwrite .template.metadata (dict "annotations" (dict "checksum/config" $sum)) -}}

  {{- with $values.imagePullSecrets -}}
    {{- $_ = set $pod "imagePullSecrets" . -}}
  {{- end -}}
  {{- with $own.nodeSelector -}}
    {{- $_ = set $pod "nodeSelector" (mergeOverwrite ($pod.nodeSelector | default dict) .) -}}
  {{- end -}}
  {{- $resources := mergeOverwrite $main.resources ($own.resources | default dict) -}}
  {{- range concat $pod.initContainers $pod.containers -}}
    {{- $_ = set . "image" $values.image -}}
    {{- $_ = set . "imagePullPolicy" $values.imagePullPolicy -}}
    {{- $_ = set . "resources" $resources -}}
  {{- end -}}

  {{- /* The probes name their port, so they follow an option that moves it. 0 turns a port off. */ -}}
  {{- $ports := dict -}}
  {{- range $main.ports -}}
    {{- $number := get $.ports .name | toString | default .containerPort | int -}}
    {{- if and (eq .name "health") (not $number) -}}
      {{- fail (printf "%s.options: kubelet's probes need the health port. Write a number from 1 to 65535." $.role) -}}
    {{- else if and $number (not (hasKey $ports (toString $number))) -}}
      {{- $_ = set $ports (toString $number) (set . "containerPort" $number) -}}
    {{- end -}}
  {{- end -}}
  {{- $_ = set $main "ports" list -}}
  {{- range $ports -}}
    {{- $_ = set $main "ports" (append $main.ports .) -}}
  {{- end -}}

  {{- if $values.idle -}}
    {{- $_ = set $main "command" (list "sleep" "infinity") -}}
    {{- $_ = set $pod "terminationGracePeriodSeconds" 1 -}}
    {{- range list "startupProbe" "livenessProbe" "readinessProbe" -}}
      {{- $_ = unset $main . -}}
    {{- end -}}
  {{- end -}}
{{- end -}}
