{{- if not .Values.apiKey.existingSecret }}
apiVersion: v1
kind: Secret
metadata:
  name: {{ include "sandboxed.name" . }}
  namespace: {{ .Release.Namespace }}
  labels: {{- include "sandboxed.labels" . | nindent 4 }}
data:
  api-key: {{ include "sandboxed.keptSecret" (list .Release.Namespace (include "sandboxed.name" .) "api-key") }}
{{- end }}
{{- if .Values.instanceKey.create }}
{{- $namespace := include "sandboxed.namespaces" . | fromJsonArray | first }}
{{- $name := printf "sandboxed-%s-key" .Release.Name }}
---
# Replicas prove themselves to sandboxes with this key, and sign tokens with it.
apiVersion: v1
kind: Secret
metadata:
  name: {{ $name }}
  namespace: {{ $namespace }}
  labels: {{- include "sandboxed.labels" . | nindent 4 }}
immutable: true
data:
  key: {{ include "sandboxed.keptSecret" (list $namespace $name "key") }}
{{- end }}
