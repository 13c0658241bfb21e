{{- define "evenhand.auditJob" -}}
{{- $audit := .Values.audit -}}
completionMode: Indexed
# One pod a shard, then one that joins them into the report.
completions: {{ add1 $audit.shards }}
parallelism: {{ $audit.shards }}
# A retry resumes its shard. With backoff, this waits about half an hour for a model that is still loading.
backoffLimit: {{ mul 10 $audit.shards }}
activeDeadlineSeconds: {{ int $audit.deadlineSeconds }}
podFailurePolicy:
  rules:
    - action: Ignore
      onPodConditions: [{type: DisruptionTarget, status: "True"}]
    - action: FailJob
      onExitCodes: {operator: In, values: [42]}
template:
  metadata:
    labels: {{- include "evenhand.selector" (list . "audit") | nindent 6 }}
  spec:
    {{- include "evenhand.pod" (list . (omit .Values "affinity")) | nindent 4 }}
    restartPolicy: Never
    containers:
      - name: audit
        {{- include "evenhand.container" (list . $audit.image) | nindent 8 }}
        command: [sh, /etc/evenhand/audit.sh]
        args: [{{ range $audit.args }}{{ include "evenhand.argument" . }}, {{ end }}]
        env:
          - name: JOB
            valueFrom:
              fieldRef: {fieldPath: "metadata.labels['batch.kubernetes.io/job-name']"}
          - {name: OUT, value: /audits/$(JOB)}
          - {name: SHARDS, value: {{ quote $audit.shards }}}
          - {name: REQUIRE, value: {{ join "\n" $audit.require | quote }}}
          {{- include "evenhand.backendEnv" . | nindent 10 }}
        envFrom: {{ toJson .Values.envFrom }}
        resources: {{ toJson $audit.resources }}
        volumeMounts:
          - {name: audits, mountPath: /audits}
          {{- include "evenhand.mounts" . | nindent 10 }}
    volumes:
      - name: audits
        persistentVolumeClaim:
          claimName: {{ $audit.volume.existingClaim | default (printf "%s-audit" (include "evenhand.fullname" .)) }}
      {{- include "evenhand.volumes" . | nindent 6 }}
{{- end }}

{{- $name := printf "%s-audit" (include "evenhand.fullname" .) }}
{{- $labels := include "evenhand.labels" (list . "audit") }}
{{- $job := include "evenhand.auditJob" . }}
{{- with .Values.audit }}
{{- if .job.enabled }}
---
apiVersion: batch/v1
kind: Job
metadata:
  # A Job cannot be changed, so other settings make another Job, with its own run directory.
  name: {{ $name }}-{{ print .job.run $job (include "evenhand.config" $) | sha256sum | trunc 8 }}
  labels: {{- $labels | nindent 4 }}
spec: {{- $job | nindent 2 }}
{{- end }}
{{- if .cronJob.enabled }}
---
apiVersion: batch/v1
kind: CronJob
metadata:
  name: {{ $name }}
  labels: {{- $labels | nindent 4 }}
spec:
  schedule: {{ quote .cronJob.schedule }}
  timeZone: {{ quote .cronJob.timeZone }}
  concurrencyPolicy: Forbid
  jobTemplate:
    metadata:
      labels: {{- $labels | nindent 8 }}
    spec: {{- $job | nindent 6 }}
{{- end }}
{{- if and (or .job.enabled .cronJob.enabled) (not .volume.existingClaim) }}
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: {{ $name }}
  labels: {{- $labels | nindent 4 }}
  annotations: {helm.sh/resource-policy: keep}
spec: {{- include "evenhand.claim" (list .volume "ReadWriteMany") | nindent 2 }}
{{- end }}
{{- end }}
