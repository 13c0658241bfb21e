{{- with .Values.networkPolicy }}
{{- if .enabled }}
{{- $policy := . }}
{{- $name := include "evenhand.fullname" $ }}
{{- $clients := list "proxy" }}
{{- if or $.Values.audit.job.enabled $.Values.audit.cronJob.enabled }}{{ $clients = append $clients "audit" }}{{ end }}
{{- range $clients }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: {{ $name }}-{{ . }}
  labels: {{- include "evenhand.labels" (list $ .) | nindent 4 }}
spec:
  podSelector:
    matchLabels: {{- include "evenhand.selector" (list $ .) | nindent 6 }}
  policyTypes: [Ingress{{ if $policy.egress }}, Egress{{ end }}]
  {{- if eq . "proxy" }}
  ingress:
    - ports: [{port: 8000}]
      {{- with $policy.from }}
      from: {{ toJson . }}
      {{- end }}
  {{- end }}
  {{- with $policy.egress }}
  egress:
    - ports: [{port: 53, protocol: UDP}, {port: 53, protocol: TCP}]
    - ports: [{port: 8000}]
      to:
        - podSelector:
            matchLabels: {{- include "evenhand.selector" (list $ "vllm") | nindent 14 }}
    {{- toYaml . | nindent 4 }}
  {{- end }}
{{- end }}
{{- if include "evenhand.runsVllm" $ }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: {{ $name }}-vllm
  labels: {{- include "evenhand.labels" (list $ "vllm") | nindent 4 }}
spec:
  podSelector:
    matchLabels: {{- include "evenhand.selector" (list $ "vllm") | nindent 6 }}
  policyTypes: [Ingress]
  ingress:
    - ports: [{port: 8000}]
      from:
        {{- range $clients }}
        - podSelector:
            matchLabels: {{- include "evenhand.selector" (list $ .) | nindent 14 }}
        {{- end }}
        {{- with .vllmFrom }}{{ toYaml . | nindent 8 }}{{ end }}
{{- end }}
{{- end }}
{{- end }}
