{{- define "longshore.poolRules" -}}
- apiGroups: [longshore.io]
  resources: [runnerpools]
  verbs: [list, watch]
- apiGroups: [longshore.io]
  resources: [runnerpools/status]
  verbs: [update]
- apiGroups: [""]
  resources: [pods]
  verbs: [get, list, watch, create, patch, delete]
- apiGroups: [apps]
  resources: [deployments]
  verbs: [get, list, watch, create, patch, delete]
- apiGroups: [""]
  resources: [secrets, serviceaccounts]
  verbs: [get, create, patch]
{{- end }}

{{- if .Values.runners.enabled }}
{{- $name := include "longshore.name" . }}
{{- range include "longshore.poolNamespaces" . | fromJsonArray }}
{{- include "longshore.grant" (list $ (print $name "-runners") . (include "longshore.poolRules" $ | fromYamlArray)) }}
{{- end }}
{{- range .Values.runners.secrets }}
{{- $rule := dict "apiGroups" (list "") "resources" (list "secrets") "resourceNames" (list (base .)) "verbs" (list "get") }}
{{- include "longshore.grant" (list $ (print $name "-secret-" (base .)) (dir .) (list $rule)) }}
{{- end }}
{{- end }}
