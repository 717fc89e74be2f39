apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: {{ include "sandboxed.name" . }}
  namespace: {{ .Release.Namespace }}
  labels: {{- include "sandboxed.labels" . | nindent 4 }}
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {{- include "sandboxed.selector" . | nindent 6 }}
