{{- $name := include "evenhand.fullname" . }}
{{- $labels := include "evenhand.labels" (list . "monitoring") | fromYaml }}
{{- with .Values.serviceMonitor }}
{{- if .enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  name: {{ $name }}
  labels: {{- merge dict .labels $labels | toYaml | nindent 4 }}
spec:
  selector:
    matchLabels: {{- include "evenhand.selector" (list $ "proxy") | nindent 6 }}
  endpoints:
    - port: http
      path: /metrics
      interval: {{ .interval }}
      authorization:
        credentials: {name: {{ include "evenhand.secret" $ }}, key: metrics-key}
{{- end }}
{{- end }}

{{- with .Values.prometheusRule }}
{{- if .enabled }}
{{- $settings := . }}
{{- /* The operator names a scrape job after its Service. */}}
{{- $source := $.Files.Get "files/rules.yaml" | replace `job="evenhand"` (printf `job="%s", namespace="%s"` $name $.Release.Namespace) }}
{{- range $threshold, $value := .thresholds }}
  {{- $pattern := printf `(?m)[0-9.]+ # %s$` $threshold }}
  {{- if not (regexMatch $pattern $source) }}{{ fail (printf "prometheusRule.thresholds: files/rules.yaml has no %s." $threshold) }}{{ end }}
  {{- $source = regexReplaceAllLiteral $pattern $source (printf "%v # %s" $value $threshold) }}
{{- end }}
{{- range .disabled }}
  {{- if not (contains (printf "alert: %s\n" .) $source) }}{{ fail (printf "prometheusRule.disabled: there is no alert %s." .) }}{{ end }}
{{- end }}
{{- $rules := fromYaml $source }}
{{- range $group := $rules.groups }}
  {{- $enabledRules := list }}
  {{- range $rule := $group.rules }}
    {{- if $rule.alert }}
      {{- $_ := set $rule "labels" (merge dict $settings.alertLabels $rule.labels) }}
      {{- with $settings.runbookUrl }}{{ $_ := set $rule.annotations "runbook_url" (printf "%s#%s" . (lower $rule.alert)) }}{{ end }}
    {{- end }}
    {{- if not (has $rule.alert $settings.disabled) }}{{ $enabledRules = append $enabledRules $rule }}{{ end }}
  {{- end }}
  {{- $_ := set $group "rules" $enabledRules }}
{{- end }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: {{ $name }}
  labels: {{- merge dict .labels $labels | toYaml | nindent 4 }}
spec: {{- toYaml $rules | nindent 2 }}
{{- end }}
{{- end }}

{{- with .Values.dashboard }}
{{- if .enabled }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ $name }}-dashboard
  labels: {{- merge dict .labels $labels | toYaml | nindent 4 }}
  annotations: {{ toJson .annotations }}
data:
  evenhand.json: | {{- $.Files.Get "files/dashboard.json" | trim | nindent 4 }}
{{- end }}
{{- end }}
