{{- $name := include "longshore.name" . -}}
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ $name }}
  labels: {{- include "longshore.labels" . | nindent 4 }}
rules:
  - apiGroups: [""]
    resources: [namespaces]
    verbs: [get, list, watch]
  - apiGroups: [""]
    resources: [nodes]
    verbs: [list, watch]
  - apiGroups: [longshore.io]
    resources: [mirroredimages]
    verbs: [get, list, watch, create, update, delete]
  - apiGroups: [longshore.io]
    resources: [mirroredimages/status]
    verbs: [update]
  # Here because Events about MirroredImages, which have no namespace, go to default.
  - apiGroups: [events.k8s.io]
    resources: [events]
    verbs: [create]
  {{- if .Values.blueprints.enabled }}
  - apiGroups: [longshore.io]
    resources: [blueprints]
    verbs: [list, watch]
  - apiGroups: [longshore.io]
    resources: [blueprints/status]
    verbs: [update]
  {{- range .Values.blueprints.kinds }}
  {{- $parts := splitn "." 2 . }}
  - apiGroups: [{{ quote $parts._1 }}]
    resources: [{{ quote $parts._0 }}]
    verbs: [list, watch]
  {{- end }}
  {{- end }}
  {{- if include "longshore.admission" . }}
  - apiGroups: [admissionregistration.k8s.io]
    resources: [validatingadmissionpolicies, validatingwebhookconfigurations]
    verbs: [list, watch]
  {{- end }}
  {{- if and (include "longshore.admission" .) (include "longshore.ownCertificate" .) }}
  - apiGroups: [admissionregistration.k8s.io]
    resources: [mutatingwebhookconfigurations]
    resourceNames: [{{ $name }}]
    verbs: [get, list, watch, patch]
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: {{ $name }}
  labels: {{- include "longshore.labels" . | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ $name }}}
subjects:
  - {{ include "longshore.subject" . | indent 4 | trim }}
