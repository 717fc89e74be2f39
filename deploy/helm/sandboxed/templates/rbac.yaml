apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ include "sandboxed.name" . }}
  namespace: {{ .Release.Namespace }}
  labels: {{- include "sandboxed.labels" . | nindent 4 }}
{{- range $index, $namespace := include "sandboxed.namespaces" . | fromJsonArray }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: {{ include "sandboxed.name" $ }}
  namespace: {{ $namespace }}
  labels: {{- include "sandboxed.labels" $ | nindent 4 }}
rules:
  - { apiGroups: [""], resources: [pods], verbs: [get, list, watch, create, patch, delete] }
  - { apiGroups: [""], resources: [pods/exec], verbs: [get, create] }
  - { apiGroups: [""], resources: [configmaps], verbs: [get, list, create, delete] }
  - { apiGroups: [""], resources: [events], verbs: [list] }
  - apiGroups: [networking.k8s.io]
    resources: [networkpolicies]
    resourceNames: [sandboxed]
    verbs: [get]
  {{- if eq $index 0 }}
  - apiGroups: [""]
    resources: [secrets]
    resourceNames: [sandboxed-{{ $.Release.Name }}-key]
    verbs: [get]
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: {{ include "sandboxed.name" $ }}
  namespace: {{ $namespace }}
  labels: {{- include "sandboxed.labels" $ | nindent 4 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: {{ include "sandboxed.name" $ }}
subjects:
  - kind: ServiceAccount
    name: {{ include "sandboxed.name" $ }}
    namespace: {{ $.Release.Namespace }}
{{- end }}
