{{- if .Values.monitoring.dashboard.enabled }}
{{- $labels := merge (dict) (.Values.monitoring.dashboard.labels | default dict) (dict "grafana_dashboard" "1") }}
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "longshore.name" . }}-dashboard
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "longshore.labelsWith" (list . $labels) | nindent 4 }}
data:
  longshore.json: | {{- .Files.Get "files/dashboard.json" | trim | nindent 4 }}
{{- end }}
