apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ include "longshore.name" . }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "longshore.labels" . | nindent 4 }}
  {{- $annotations := deepCopy (.Values.serviceAccount.annotations | default dict) }}
  {{- with .Values.aws.roleArn }}
  {{- $_ := set $annotations "eks.amazonaws.com/role-arn" . }}
  {{- end }}
  {{- with $annotations }}
  annotations: {{- toYaml . | nindent 4 }}
  {{- end }}
