apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "sandboxed.name" . }}
  namespace: {{ .Release.Namespace }}
  labels: {{- include "sandboxed.labels" . | nindent 4 }}
data:
  config.yaml: |
    {{- include "sandboxed.config" . | nindent 4 }}
