apiVersion: v1
kind: Service
metadata:
  name: {{ include "longshore.name" . }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "longshore.labels" . | nindent 4 }}
spec:
  selector: {{- include "longshore.selector" . | nindent 4 }}
  ports:
    - {name: http, port: 8080, targetPort: http}
    {{- if include "longshore.admission" . }}
    - {name: webhook, port: 443, targetPort: webhook}
    {{- end }}
    {{- if .Values.runners.enabled }}
    - {name: runners, port: 8444, targetPort: runners}
    {{- end }}
