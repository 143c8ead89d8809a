apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "longshore.name" . }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "longshore.labels" . | nindent 4 }}
{{- /* Absent when false, so that Helm neither clears nor fights a pause made with kubectl. */}}
{{- if .Values.mirror.paused }}
data:
  paused: "true"
{{- end }}
