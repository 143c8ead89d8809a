{{- define "longshore.container" -}}
name: longshore
image: {{ include "longshore.image" . | quote }}
imagePullPolicy: {{ .Values.image.pullPolicy }}
args: [run]
env:
  # A variable and not a flag, so that commands run by kubectl exec have the same settings.
  - name: LONGSHORE_CONFIG
    value: /etc/longshore/config/longshore.yaml
  {{- if .Values.registries.credentialsSecret }}
  - name: DOCKER_CONFIG
    value: /etc/longshore/docker
  {{- end }}
  {{- with .Values.follow.notifySecret }}
  - name: LONGSHORE_NOTIFY_URL
    valueFrom:
      secretKeyRef: {name: {{ quote . }}, key: url}
  {{- end }}
  {{- $proxy := .Values.proxy }}
  {{- range $name, $value := dict "AWS_REGION" .Values.aws.region "HTTP_PROXY" $proxy.http "HTTPS_PROXY" $proxy.https "NO_PROXY" $proxy.noProxy }}
  {{- if $value }}
  - name: {{ $name }}
    {{- /* The kubelet would expand $(NAME), and halve $$. */}}
    value: {{ $value | replace "$" "$$" | quote }}
  {{- end }}
  {{- end }}
  {{- with .Values.env }}
  {{- toYaml . | nindent 2 }}
  {{- end }}
ports:
  - {name: http, containerPort: 8080}
  {{- if include "longshore.admission" . }}
  - {name: webhook, containerPort: 8443}
  {{- end }}
  {{- if .Values.runners.enabled }}
  - {name: runners, containerPort: 8444}
  {{- end }}
startupProbe:
  httpGet: {path: /healthz, port: http}
  periodSeconds: 2
  timeoutSeconds: 2
  failureThreshold: 60
# Filling the caches of a large cluster takes a while, so only readiness waits for it.
readinessProbe:
  httpGet: {path: /readyz, port: http}
  periodSeconds: 5
  timeoutSeconds: 3
livenessProbe:
  httpGet: {path: /healthz, port: http}
  periodSeconds: 10
  timeoutSeconds: 5
  failureThreshold: 6
resources: {{- toYaml .Values.resources | nindent 2 }}
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities:
    drop: [ALL]
terminationMessagePolicy: FallbackToLogsOnError
volumeMounts:
  {{- range $name, $_ := include "longshore.volumes" . | fromYaml }}
  - {name: {{ $name }}, mountPath: /etc/longshore/{{ $name }}, readOnly: true}
  {{- end }}
  {{- if include "longshore.exportVolume" . }}
  - {name: exports, mountPath: {{ .Values.exports.mountPath | quote }}}
  {{- end }}
  {{- with .Values.extraVolumeMounts }}
  {{- toYaml . | nindent 2 }}
  {{- end }}
{{- end }}
