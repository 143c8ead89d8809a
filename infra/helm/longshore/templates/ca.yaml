{{- if .Values.registries.ca }}
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "longshore.name" . }}-ca
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "longshore.labels" . | nindent 4 }}
data:
  ca.crt: {{ .Values.registries.ca | quote }}
{{- end }}
