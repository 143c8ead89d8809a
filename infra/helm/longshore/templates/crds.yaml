{{- /* A template, because Helm never upgrades what is in a chart's crds folder. */}}
{{- if .Values.crds.install }}
{{- $keep := dict "helm.sh/resource-policy" "keep" "argocd.argoproj.io/sync-options" "Delete=false,Prune=false" }}
{{- $metadata := dict "labels" (include "longshore.labels" . | fromYaml) "annotations" $keep }}
{{- range regexSplit "(?m)^---\\s*$" (.Files.Get "files/crds.yaml") -1 }}
{{- with fromYaml . }}
{{- with .Error }}{{ fail (print "files/crds.yaml: " .) }}{{ end }}
---
{{ merge . (dict "metadata" $metadata) | toYaml }}
{{- end }}
{{- end }}
{{- end }}
