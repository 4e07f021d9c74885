{{- /* One file has all that needs the values, so that their check is sure to come first. */ -}}
{{- include "k8s-neutron.check" . -}}
{{- range $role := list "controller" "daemon" }}
---
apiVersion: v1
kind: Secret
metadata:
  name: k8s-neutron-{{ $role }}-config
  namespace: k8s-neutron
data:
  k8s-neutron.conf: {{ include (printf "k8s-neutron.%sConfig" $role) $ | b64enc }}
{{ include (printf "k8s-neutron.%s" $role) $ }}
{{- end }}
