{{/*
The controller's Deployment, with an init container for bootstrap. A hook would come too early for
the RBAC objects, or too late for --wait.
*/}}
{{- define "k8s-neutron.controller" -}}
  {{- $values := .Values.controller -}}
  {{- $objects := include "k8s-neutron.objects" (list . "in-cluster/controller.yaml") | fromJsonArray -}}
  {{- $deployment := first $objects -}}
  {{- $pod := $deployment.spec.template.spec -}}
  {{- $main := first $pod.containers -}}
  {{- $_ := set $deployment.spec "replicas" $values.replicas -}}
  {{- $_ = set $pod "tolerations" (concat $pod.tolerations ($values.tolerations | default list)) -}}

  {{- $added := include "k8s-neutron.controllerVolumes" . | fromYaml -}}
  {{- $_ = set $pod "volumes" (concat $pod.volumes $added.volumes) -}}
  {{- $_ = set $main "volumeMounts" (concat $main.volumeMounts $added.volumeMounts) -}}

  {{- $init := pick $main "securityContext" "terminationMessagePolicy" "volumeMounts" -}}
  {{- $_ = set $init "name" "init" -}}
  {{- $_ = set $init "command" (include "k8s-neutron.initCommand" . | fromJsonArray) -}}
  {{- $_ = set $pod "initContainers" (list $init) -}}
  {{- $_ = mergeOverwrite $deployment.spec.template.metadata (dict "annotations" (dict "kubectl.kubernetes.io/default-container" $main.name)) -}}

  {{- $options := $values.options | default dict -}}
  {{- $ports := dict "health" (dig "health_server" "port" "" $options) "metrics" (dig "prometheus_exporter" "controller_exporter_port" "" $options) -}}
  {{- include "k8s-neutron.applyValues" (dict "root" . "role" "controller" "template" $deployment.spec.template "ports" $ports) -}}
  {{- include "k8s-neutron.documents" $objects -}}
{{- end -}}

{{- define "k8s-neutron.controllerVolumes" -}}
volumes:
  - {name: cloud, secret: {secretName: {{ quote .Values.cloud.secret }}, defaultMode: 288}}  # 0440
  - {name: bootstrap, emptyDir: {medium: Memory}}
volumeMounts:
  - {name: cloud, mountPath: /etc/openstack, readOnly: true}
  - {name: bootstrap, mountPath: /etc/k8s-neutron/k8s-neutron.conf.d}
{{- end -}}

{{- define "k8s-neutron.initCommand" -}}
  {{- $values := .Values -}}
  {{- /* With --config-file, a second run does not read its own output as the operator's. */ -}}
  {{- $command := list "k8s-neutron" "init-controller" "--config-file=/etc/k8s-neutron/k8s-neutron.conf" "--output=/etc/k8s-neutron/k8s-neutron.conf.d/bootstrap.conf" -}}
  {{- if and $values.controller.awaitDaemons (not $values.idle) -}}
    {{- $command = append $command (printf "--await-daemons=%s" $values.image) -}}
  {{- end -}}
  {{- if or $values.idle (not $values.bootstrap.enabled) -}}
    {{- $command = append $command "--no-bootstrap" -}}
  {{- else -}}
    {{- range $name, $value := omit $values.bootstrap "enabled" -}}
      {{- /* A value's name is that of its flag, in the plural for a list. */ -}}
      {{- $flag := kebabcase $name | trimSuffix "s" -}}
      {{- range kindIs "slice" $value | ternary $value (compact (list $value)) -}}
        {{- /* Kubernetes would expand $(NAME). */ -}}
        {{- $command = append $command (printf "--%s=%v" $flag . | replace "$" "$$") -}}
      {{- end -}}
    {{- end -}}
  {{- end -}}
  {{- toJson $command -}}
{{- end -}}
