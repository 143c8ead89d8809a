{{- if .Values.priorityClass.create }}
apiVersion: scheduling.k8s.io/v1
kind: PriorityClass
metadata:
  name: {{ include "longshore.priorityClass" . | quote }}
  labels: {{- include "longshore.labels" . | nindent 4 }}
value: {{ int .Values.priorityClass.value }}
preemptionPolicy: Never
description: Puts Longshore ahead of ordinary pods, without evicting any for it.
{{- end }}
