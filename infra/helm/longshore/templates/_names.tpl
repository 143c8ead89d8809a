{{/* A release's name may hold dots, and a Service's may not. */}}
{{- define "longshore.name" -}}
{{- $release := .Release.Name | replace "." "-" -}}
{{- contains "longshore" $release | ternary $release (print $release "-longshore") -}}
{{- end }}

{{/* The name label is fixed, since the scheduler knows its own objects by it. */}}
{{- define "longshore.selector" -}}
app.kubernetes.io/name: longshore
app.kubernetes.io/instance: {{ .Release.Name | quote }}
app.kubernetes.io/component: scheduler
{{- end }}

{{- define "longshore.labels" -}}
{{ include "longshore.selector" . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service | quote }}
helm.sh/chart: {{ print "longshore-" .Chart.Version | replace "+" "_" | trunc 63 | quote }}
{{- end }}

{{/* Takes the root and a map of more labels, which cannot replace the chart's. */}}
{{- define "longshore.labelsWith" -}}
{{- merge (include "longshore.labels" (first .) | fromYaml) (last . | default dict) | toYaml -}}
{{- end }}

{{- define "longshore.image" -}}
{{- .Values.image.repository }}:{{ .Values.image.tag | default .Chart.AppVersion }}
{{- with .Values.image.digest }}@{{ . }}{{ end }}
{{- end }}

{{- define "longshore.priorityClass" -}}
{{- if .Values.priorityClass.name }}{{ .Values.priorityClass.name }}
{{- else if .Values.priorityClass.create }}{{ include "longshore.name" . }}
{{- end }}
{{- end }}

{{- define "longshore.subject" -}}
kind: ServiceAccount
name: {{ include "longshore.name" . }}
namespace: {{ .Release.Namespace | quote }}
{{- end }}
