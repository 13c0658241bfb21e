{{- define "evenhand.name" -}}
{{ .Values.nameOverride | default .Chart.Name }}
{{- end }}

{{/* Short enough for the longest suffix, a CronJob's or a StatefulSet's. */}}
{{- define "evenhand.fullname" -}}
{{- $name := include "evenhand.name" . }}
{{- $full := .Values.fullnameOverride | default (ternary .Release.Name (printf "%s-%s" .Release.Name $name) (contains $name .Release.Name)) }}
{{- if gt (len $full) 40 }}{{ $full = printf "%s-%s" (trunc 33 $full | trimSuffix "-") (sha256sum $full | trunc 6) }}{{ end }}
{{- $full }}
{{- end }}

{{/* Takes (list ROOT COMPONENT), as does the next. */}}
{{- define "evenhand.selector" -}}
app.kubernetes.io/name: {{ include "evenhand.name" (first .) | quote }}
app.kubernetes.io/instance: {{ (first .).Release.Name | quote }}
app.kubernetes.io/component: {{ last . }}
{{- end }}

{{- define "evenhand.labels" -}}
{{- $root := first . -}}
{{ include "evenhand.selector" . }}
app.kubernetes.io/version: {{ $root.Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ $root.Release.Service }}
helm.sh/chart: {{ printf "%s-%s" $root.Chart.Name $root.Chart.Version | replace "+" "_" }}
{{- end }}

{{/* Takes (list ROOT IMAGE). */}}
{{- define "evenhand.container" -}}
{{- $root := first . }}{{ $image := last . -}}
image: {{ printf "%s:%v" (list $root.Values.imageRegistry $image.repository | compact | join "/") ($image.tag | default $root.Chart.AppVersion) | quote }}
imagePullPolicy: {{ $image.pullPolicy }}
securityContext: {{- toYaml $root.Values.securityContext | nindent 2 }}
{{- end }}

{{/* What every pod shares. Takes (list ROOT PLACEMENT). */}}
{{- define "evenhand.pod" -}}
{{- $root := first . -}}
serviceAccountName: {{ include "evenhand.fullname" $root }}
automountServiceAccountToken: false
# A Service named evenhand or vllm would otherwise set EVENHAND_PORT or VLLM_PORT to a URL.
enableServiceLinks: false
securityContext: {{- toYaml $root.Values.podSecurityContext | nindent 2 }}
{{- range $key, $value := merge (pick (last .) "nodeSelector" "tolerations" "affinity" "runtimeClassName") (pick $root.Values "imagePullSecrets" "priorityClassName") }}
{{- if $value }}
{{ $key }}: {{ toJson $value }}
{{- end }}
{{- end }}
{{- end }}

{{/* A variable from a Secret. Takes (list VARIABLE SECRET KEY). */}}
{{- define "evenhand.fromSecret" -}}
- name: {{ index . 0 }}
  valueFrom:
    secretKeyRef: {name: {{ index . 1 | quote }}, key: {{ index . 2 | quote }}}
{{- end }}

{{- define "evenhand.secret" -}}
{{ .Values.auth.existingSecret | default (include "evenhand.fullname" .) }}
{{- end }}

{{/* Not empty when the release runs vLLM workers. */}}
{{- define "evenhand.runsVllm" -}}
{{- $config := .Values.config }}
{{- $named := or .Values.upstream.urls $config.upstream $config.litellm $config.model }}
{{- $enabled := toString .Values.vllm.enabled }}
{{- if and (eq $enabled "true") $named }}
{{- fail "vllm.enabled and an upstream exclude each other. To serve both, list the upstream under config.models." }}
{{- else if and (eq $enabled "false") (not (or $named $config.models)) }}
{{- fail "There is no model to serve. Set upstream.urls or config.models, or leave vllm.enabled on." }}
{{- else if or (eq $enabled "true") (not (or $named $config.models)) }}true{{ end }}
{{- end }}

{{/* The settings file. */}}
{{- define "evenhand.config" -}}
{{- $config := deepCopy .Values.config }}
{{- include "evenhand.refuseKeys" $config }}
{{- if pick ($config.conflict_log | default dict) "url" "key" }}
  {{- fail "config.conflict_log holds url or key, which would be readable in a ConfigMap. Use conflictLog.urlSecret." }}
{{- end }}
{{- range $model := append (values ($config.models | default dict)) $config }}
  {{- /* Helm reads a bare on or off as a boolean. */}}
  {{- range $option, $value := omit ($model.options | default dict) "report" }}
    {{- if kindIs "bool" $value }}{{ $_ := set $model.options $option (ternary "on" "off" $value) }}{{ end }}
  {{- end }}
{{- end }}
{{- $_ := set $config "drain_seconds" (int .Values.drain.seconds) }}
{{- with .Values.upstream.urls }}{{ $_ := set $config "upstream" . }}{{ end }}
{{- if include "evenhand.runsVllm" . }}
  {{- /* Each worker is listed, so that the proxy verifies the plugin on each and picks the least busy. */}}
  {{- $name := printf "%s-vllm" (include "evenhand.fullname" .) }}
  {{- $urls := list }}
  {{- range until (int .Values.vllm.replicas) }}
    {{- $urls = append $urls (printf "http://%s-%d.%s.%s.svc:8000/v1" $name . $name $.Release.Namespace) }}
  {{- end }}
  {{- $_ := set $config "upstream" $urls }}
  {{- /* Naming the option marks rebalancing as expected, which arms its alert. */}}
  {{- $config = merge $config (dict "upstream_model" .Values.vllm.model "options" (dict "rebalance" "conflicts")) }}
{{- end }}
{{- toYaml $config }}
{{- end }}

{{- define "evenhand.refuseKeys" -}}
{{- range $key, $value := . }}
  {{- if has $key (list "api_keys" "metrics_key" "upstream_api_key" "api_key") }}
    {{- fail (printf "config holds %s, which would be readable in a ConfigMap. Use auth.existingSecret, upstream.apiKeySecret, or upstream_api_key_env with env." $key) }}
  {{- else if kindIs "map" $value }}{{ include "evenhand.refuseKeys" $value }}{{ end }}
{{- end }}
{{- end }}

{{/* How the proxy and the audit reach the backend. */}}
{{- define "evenhand.backendEnv" -}}
- {name: EVENHAND_CONFIG, value: /etc/evenhand/evenhand.yaml}
{{- if include "evenhand.runsVllm" . }}
{{ include "evenhand.fromSecret" (list "EVENHAND_UPSTREAM_API_KEY" (include "evenhand.secret" .) "vllm-key") }}
{{- else if .Values.upstream.apiKeySecret.name }}
{{ include "evenhand.fromSecret" (list "EVENHAND_UPSTREAM_API_KEY" .Values.upstream.apiKeySecret.name .Values.upstream.apiKeySecret.key) }}
{{- end }}
{{- with .Values.env }}
{{ toYaml . }}
{{- end }}
{{- end }}

{{- define "evenhand.mounts" -}}
- {name: config, mountPath: /etc/evenhand, readOnly: true}
- {name: tmp, mountPath: /tmp}
{{- with .Values.volumeMounts }}
{{ toYaml . }}
{{- end }}
{{- end }}

{{- define "evenhand.volumes" -}}
- name: config
  configMap: {name: {{ include "evenhand.fullname" . }}}
- name: tmp
  emptyDir: {}
{{- with .Values.volumes }}
{{ toYaml . }}
{{- end }}
{{- end }}

{{/* Takes (list VOLUME ACCESS_MODE). */}}
{{- define "evenhand.claim" -}}
accessModes: [{{ last . }}]
resources:
  requests: {storage: {{ (first .).size | quote }}}
{{- with (first .).storageClass }}
storageClassName: {{ quote . }}
{{- end }}
{{- end }}

{{/* A command's argument as a string. `quote` alone would write a million as 1e+06. */}}
{{- define "evenhand.argument" -}}
{{ ternary . (toJson .) (kindIs "string" .) | quote }}
{{- end }}
