{{- if include "evenhand.runsVllm" . }}
{{- $vllm := .Values.vllm }}
{{- $name := printf "%s-vllm" (include "evenhand.fullname" .) }}
{{- $labels := include "evenhand.labels" (list . "vllm") }}
{{- $selector := include "evenhand.selector" (list . "vllm") -}}
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: {{ $name }}
  labels: {{- $labels | nindent 4 }}
spec:
  serviceName: {{ $name }}
  replicas: {{ $vllm.replicas }}
  podManagementPolicy: Parallel
  selector:
    matchLabels: {{- $selector | nindent 6 }}
  template:
    metadata:
      # Without the chart's version, so that an upgrade does not reload the model for nothing.
      labels: {{- $selector | nindent 8 }}
    spec:
      {{- include "evenhand.pod" (list . $vllm) | nindent 6 }}
      terminationGracePeriodSeconds: {{ add .Values.drain.seconds 10 }}
      containers:
        - name: vllm
          {{- include "evenhand.container" (list . $vllm.image) | nindent 10 }}
          args:
            - {{ quote $vllm.model }}
            - --port=8000
            - --tensor-parallel-size={{ $vllm.gpus }}
            - --shutdown-timeout={{ .Values.drain.seconds }}
            {{- range $vllm.args }}
            - {{ include "evenhand.argument" . }}
            {{- end }}
          env:
            {{- include "evenhand.fromSecret" (list "VLLM_API_KEY" (include "evenhand.secret" .) "vllm-key") | nindent 12 }}
            {{- with $vllm.hfTokenSecret.name }}
            {{- include "evenhand.fromSecret" (list "HF_TOKEN" . $vllm.hfTokenSecret.key) | nindent 12 }}
            {{- end }}
            {{- with $vllm.env }}{{ toYaml . | nindent 12 }}{{ end }}
          ports:
            - {name: http, containerPort: 8000}
          startupProbe:
            httpGet: {path: /health, port: http}
            periodSeconds: 10
            failureThreshold: {{ div $vllm.startupSeconds 10 }}
          livenessProbe:
            httpGet: {path: /health, port: http}
            timeoutSeconds: 10
            failureThreshold: 6
          readinessProbe:
            httpGet: {path: /health, port: http}
            timeoutSeconds: 5
          resources: {{ merge (deepCopy $vllm.resources) (dict "limits" (dict "nvidia.com/gpu" $vllm.gpus)) | toJson }}
          volumeMounts:
            # Weights and every compiler's cache go below the home directory.
            - {name: cache, mountPath: /home/vllm}
            - {name: shm, mountPath: /dev/shm}
            - {name: tmp, mountPath: /tmp}
      volumes:
        - name: shm
          emptyDir: {medium: Memory, sizeLimit: {{ $vllm.sharedMemory }}}
        - name: tmp
          emptyDir: {}
        {{- with $vllm.cache.existingClaim }}
        - name: cache
          persistentVolumeClaim: {claimName: {{ . }}}
        {{- end }}
  {{- if not $vllm.cache.existingClaim }}
  volumeClaimTemplates:
    - metadata: {name: cache}
      spec: {{- include "evenhand.claim" (list $vllm.cache "ReadWriteOnce") | nindent 8 }}
  {{- end }}
---
apiVersion: v1
kind: Service
metadata:
  name: {{ $name }}
  labels: {{- $labels | nindent 4 }}
spec:
  clusterIP: None
  selector: {{- $selector | nindent 4 }}
  ports:
    - {name: http, port: 8000, targetPort: http}
{{- if and .Values.podDisruptionBudget.enabled (gt (int $vllm.replicas) 1) }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: {{ $name }}
  labels: {{- $labels | nindent 4 }}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {{- $selector | nindent 6 }}
{{- end }}
{{- end }}
