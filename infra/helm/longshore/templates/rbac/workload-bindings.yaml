{{- $name := print (include "longshore.name" .) "-workloads" }}
{{- /* The empty name stands for the whole cluster. */}}
{{- range $namespace := .Values.mirror.namespaces | default (list "") }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ if $namespace }}RoleBinding{{ else }}ClusterRoleBinding{{ end }}
metadata:
  name: {{ $name }}
  {{- with $namespace }}
  namespace: {{ quote . }}
  {{- end }}
  labels: {{- include "longshore.labels" $ | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ $name }}}
subjects:
  - {{ include "longshore.subject" $ | indent 4 | trim }}
{{- end }}
