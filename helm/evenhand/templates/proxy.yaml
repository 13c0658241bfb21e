{{- $name := include "evenhand.fullname" . }}
{{- $labels := include "evenhand.labels" (list . "proxy") }}
{{- $selector := include "evenhand.selector" (list . "proxy") -}}
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ $name }}
  labels: {{- $labels | nindent 4 }}
spec:
  {{- if not .Values.autoscaling.enabled }}
  replicas: {{ .Values.replicas }}
  {{- end }}
  strategy:
    rollingUpdate: {maxUnavailable: 0, maxSurge: 25%}
  selector:
    matchLabels: {{- $selector | nindent 6 }}
  template:
    metadata:
      labels: {{- merge (fromYaml $labels) .Values.podLabels | toYaml | nindent 8 }}
      annotations: {{- merge (dict "checksum/config" (include "evenhand.config" . | sha256sum)) .Values.podAnnotations | toYaml | nindent 8 }}
    spec:
      {{- include "evenhand.pod" (list . .Values) | nindent 6 }}
      terminationGracePeriodSeconds: {{ add .Values.drain.delaySeconds .Values.drain.seconds 10 }}
      topologySpreadConstraints:
        {{- range list "topology.kubernetes.io/zone" "kubernetes.io/hostname" }}
        - topologyKey: {{ . }}
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {{- $selector | nindent 14 }}
        {{- end }}
      containers:
        - name: proxy
          {{- include "evenhand.container" (list . .Values.image) | nindent 10 }}
          args: [serve, --port, "8000"]
          env:
            {{- include "evenhand.fromSecret" (list "EVENHAND_METRICS_KEY" (include "evenhand.secret" .) "metrics-key") | nindent 12 }}
            {{- if not .Values.config.pass_credentials }}
            {{- include "evenhand.fromSecret" (list "EVENHAND_API_KEYS" (include "evenhand.secret" .) "api-keys") | nindent 12 }}
            {{- end }}
            {{- with .Values.conflictLog.urlSecret }}
            {{- if .name }}
            {{- include "evenhand.fromSecret" (list "EVENHAND_CONFLICT_LOG__URL" .name .key) | nindent 12 }}
            {{- include "evenhand.fromSecret" (list "EVENHAND_CONFLICT_LOG__KEY" (include "evenhand.secret" $) "conflict-log-key") | nindent 12 }}
            {{- end }}
            {{- end }}
            {{- include "evenhand.backendEnv" . | nindent 12 }}
          envFrom: {{ toJson .Values.envFrom }}
          ports:
            - {name: http, containerPort: 8000}
          startupProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 2
            failureThreshold: {{ div .Values.startupSeconds 2 }}
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            timeoutSeconds: 5
            failureThreshold: 6
          # It asks the backend, for up to 3 seconds.
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            timeoutSeconds: 5
          lifecycle:
            preStop:
              exec: {command: [sleep, {{ quote .Values.drain.delaySeconds }}]}
          resources: {{ toJson .Values.resources }}
          volumeMounts: {{- include "evenhand.mounts" . | nindent 12 }}
      volumes: {{- include "evenhand.volumes" . | nindent 8 }}
---
apiVersion: v1
kind: Service
metadata:
  name: {{ $name }}
  labels: {{- $labels | nindent 4 }}
  annotations: {{ toJson .Values.service.annotations }}
spec:
  type: {{ .Values.service.type }}
  selector: {{- $selector | nindent 4 }}
  ports:
    - {name: http, port: {{ .Values.service.port }}, targetPort: http}
{{- with .Values.autoscaling }}
{{- if .enabled }}
---
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata:
  name: {{ $name }}
  labels: {{- $labels | nindent 4 }}
spec:
  scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: {{ $name }}}
  minReplicas: {{ .minReplicas }}
  maxReplicas: {{ .maxReplicas }}
  metrics:
    - type: Resource
      resource:
        name: cpu
        target: {type: Utilization, averageUtilization: {{ .cpuPercent }}}
{{- end }}
{{- end }}
{{- if .Values.podDisruptionBudget.enabled }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: {{ $name }}
  labels: {{- $labels | nindent 4 }}
spec:
  maxUnavailable: {{ .Values.podDisruptionBudget.maxUnavailable }}
  # An upstream outage makes every pod unready, and must not block a node's drain.
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {{- $selector | nindent 6 }}
{{- end }}
