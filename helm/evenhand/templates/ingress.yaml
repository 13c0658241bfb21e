{{- with .Values.ingress }}
{{- if .enabled }}
{{- $host := required "ingress.host is needed with ingress.enabled." .host -}}
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata:
  name: {{ include "evenhand.fullname" $ }}
  labels: {{- include "evenhand.labels" (list $ "proxy") | nindent 4 }}
  annotations: {{ toJson .annotations }}
spec:
  {{- with .className }}
  ingressClassName: {{ . }}
  {{- end }}
  {{- with .tlsSecret }}
  tls:
    - {hosts: [{{ quote $host }}], secretName: {{ . }}}
  {{- end }}
  rules:
    - host: {{ quote $host }}
      http:
        paths:
          - path: /
            pathType: Prefix
            backend:
              service:
                name: {{ include "evenhand.fullname" $ }}
                port: {name: http}
{{- end }}
{{- end }}
