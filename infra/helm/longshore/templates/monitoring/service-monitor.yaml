{{- if .Values.monitoring.serviceMonitor.enabled }}
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  name: {{ include "longshore.name" . }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "longshore.labelsWith" (list . .Values.monitoring.serviceMonitor.labels) | nindent 4 }}
spec:
  selector:
    matchLabels: {{- include "longshore.selector" . | nindent 6 }}
  endpoints:
    - {port: http, path: /metrics}
{{- end }}
