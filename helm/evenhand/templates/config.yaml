{{- $name := include "evenhand.fullname" . -}}
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ $name }}
  labels: {{- include "evenhand.labels" (list . "proxy") | nindent 4 }}
data:
  evenhand.yaml: | {{- include "evenhand.config" . | nindent 4 }}
  {{- if or .Values.audit.job.enabled .Values.audit.cronJob.enabled }}
  audit.sh: | {{- .Files.Get "files/audit.sh" | trim | nindent 4 }}
  {{- end }}
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ $name }}
  labels: {{- include "evenhand.labels" (list . "proxy") | nindent 4 }}
  annotations: {{ toJson .Values.serviceAccount.annotations }}
automountServiceAccountToken: false
{{- if not .Values.auth.existingSecret }}
{{- $existing := (lookup "v1" "Secret" .Release.Namespace $name).data | default dict }}
---
apiVersion: v1
kind: Secret
metadata:
  name: {{ $name }}
  labels: {{- include "evenhand.labels" (list . "proxy") | nindent 4 }}
data:
  {{- range list "api-keys" "metrics-key" "vllm-key" "conflict-log-key" }}
  {{ . }}: {{ get $existing . | default (randAlphaNum 40 | b64enc) | quote }}
  {{- end }}
{{- end }}
