apiVersion: v1
kind: Service
metadata:
  name: {{ include "sandboxed.name" . }}
  namespace: {{ .Release.Namespace }}
  labels: {{- include "sandboxed.labels" . | nindent 4 }}
  {{- with .Values.service.annotations }}
  annotations: {{- toYaml . | nindent 4 }}
  {{- end }}
spec:
  type: {{ .Values.service.type }}
  sessionAffinity: {{ .Values.service.sessionAffinity }}
  selector: {{- include "sandboxed.selector" . | nindent 4 }}
  ports:
    - { name: http, port: {{ .Values.service.port }}, targetPort: http }
