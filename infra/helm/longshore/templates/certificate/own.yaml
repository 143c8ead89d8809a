{{- /* The scheduler fills this. Making it here spares the scheduler the right to create Secrets. */}}
{{- if include "longshore.ownCertificate" . }}
apiVersion: v1
kind: Secret
metadata:
  name: {{ include "longshore.name" . }}-tls
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "longshore.labels" . | nindent 4 }}
type: Opaque
{{- end }}
