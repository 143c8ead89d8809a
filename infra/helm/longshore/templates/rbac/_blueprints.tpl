{{/* Granted where exports' rules are. A kind that has no namespace has its children in the release's. */}}
{{- define "longshore.childRules" -}}
- apiGroups: [""]
  resources: [secrets, configmaps, services]
  verbs: [get, list, watch, create, patch, delete]
- apiGroups: [apps]
  resources: [deployments, statefulsets]
  verbs: [get, list, watch, create, patch, delete]
{{- end }}
