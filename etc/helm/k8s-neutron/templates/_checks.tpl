{{/* Refuses the mistakes that values.schema.json cannot see, before anything is installed. */}}
{{- define "k8s-neutron.check" -}}
  {{- if ne .Release.Namespace "k8s-neutron" -}}
    {{- fail "k8s-neutron runs only in the namespace of that name. Add: --namespace k8s-neutron" -}}
  {{- end -}}
  {{- $_ := required "image: build the image, and name it, as in: --set image=registry.example.org/k8s-neutron:TAG" .Values.image -}}
  {{- with .Values.bootstrap -}}
    {{- if gt (len (compact (list .pools .cidrs .network .subnets))) 1 -}}
      {{- fail "bootstrap: pools, cidrs, network and subnets each say where pods go. Set only one." -}}
    {{- end -}}
  {{- end -}}
  {{- include "k8s-neutron.checkOptions" . -}}
  {{- include "k8s-neutron.checkSecret" . -}}
{{- end -}}

{{- define "k8s-neutron.checkOptions" -}}
  {{- $known := dict -}}
  {{- range printf "\n%s" (.Files.Get "files/k8s-neutron.conf.sample") | splitList "\n[" | rest -}}
    {{- $keys := list -}}
    {{- range regexFindAll `(?m)^#\w+ =` . -1 -}}
      {{- $keys = append $keys (trimAll "# =" .) -}}
    {{- end -}}
    {{- $_ := set $known (regexFind `^\w+` .) $keys -}}
  {{- end -}}
  {{- /* The sample leaves out the options of oslo.log. These are of use in a pod. */ -}}
  {{- $_ := set $known "DEFAULT" (concat ($known.DEFAULT | default list) (list "debug" "default_log_levels" "use_json")) -}}

  {{- range $role := list "controller" "daemon" -}}
    {{- range $section, $entries := (get $.Values $role).options -}}
      {{- if not (hasKey $known $section) -}}
        {{- fail (printf "%s.options: there is no section %q. Write one of: %s" $role $section (keys $known | sortAlpha | join ", ")) -}}
      {{- end -}}
      {{- range $key, $_ := $entries -}}
        {{- if not (has $key (get $known $section)) -}}
          {{- fail (printf "%s.options.%s: there is no option %q. Write one of: %s" $role $section $key (get $known $section | join ", ")) -}}
        {{- end -}}
      {{- end -}}
    {{- end -}}
  {{- end -}}
{{- end -}}

{{/* helm template asks no cluster, and so finds not even kube-system. */}}
{{- define "k8s-neutron.checkSecret" -}}
  {{- if lookup "v1" "Namespace" "" "kube-system" -}}
    {{- $cloud := .Values.cloud -}}
    {{- $secret := lookup "v1" "Secret" "k8s-neutron" $cloud.secret -}}
    {{- if not $secret -}}
      {{- fail (printf "cloud.secret: there is no Secret %s. Create it: kubectl -n k8s-neutron create secret generic %s --from-file clouds.yaml" $cloud.secret $cloud.secret) -}}
    {{- end -}}
    {{- range compact (list "clouds.yaml" $cloud.caFile) -}}
      {{- if not (dig "data" . "" $secret) -}}
        {{- fail (printf "cloud.secret: the Secret %s has no key %s. Create it again, with: --from-file %s=PATH" $cloud.secret . .) -}}
      {{- end -}}
    {{- end -}}
  {{- end -}}
{{- end -}}
