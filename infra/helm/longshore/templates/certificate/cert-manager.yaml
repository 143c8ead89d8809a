{{- if include "longshore.certManager" . }}
{{- $name := include "longshore.name" . }}
{{- $issuer := .Values.webhook.certManager.issuerRef }}
apiVersion: cert-manager.io/v1
kind: Certificate
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "longshore.labels" . | nindent 4 }}
spec:
  secretName: {{ $name }}-cert-manager
  # A self-signed certificate with no subject would have no issuer either, which is invalid.
  subject:
    organizations: [Longshore]
  dnsNames:
    - {{ $name }}.{{ .Release.Namespace }}.svc
  issuerRef: {{- $issuer | default (dict "kind" "Issuer" "name" $name) | toYaml | nindent 4 }}
{{- if not $issuer }}
---
apiVersion: cert-manager.io/v1
kind: Issuer
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "longshore.labels" . | nindent 4 }}
spec:
  selfSigned: {}
{{- end }}
{{- end }}
