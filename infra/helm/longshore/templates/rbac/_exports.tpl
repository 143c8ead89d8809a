{{/* Granted where workloads are watched, and in the release's namespace, which may not be among those. */}}
{{- define "longshore.exportRules" -}}
- apiGroups: [longshore.io]
  resources: [clusterimageexports]
  verbs: [get, list, watch, create, patch, delete]
- apiGroups: [longshore.io]
  resources: [clusterimages]
  verbs: [list, watch, create]
- apiGroups: [longshore.io]
  resources: [clusterimageexports/status, clusterimages/status]
  verbs: [update]
{{- end }}
