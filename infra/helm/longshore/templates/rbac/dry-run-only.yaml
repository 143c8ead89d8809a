{{- /* A trial needs the right to create pods, and RBAC cannot say "only as a dry run". */}}
{{- if include "longshore.trial" . }}
{{- $name := include "longshore.name" . }}
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: {{ $name }}-dry-run-only
  labels: {{- include "longshore.labels" . | nindent 4 }}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], resources: [pods], operations: [CREATE]}
  matchConditions:
    - name: is-longshore
      # An error here would deny everyone's pods, hence the has().
      expression: >-
        has(request.userInfo.username) &&
        request.userInfo.username == "system:serviceaccount:{{ .Release.Namespace }}:{{ $name }}"
  validations:
    - expression: request.dryRun || request.namespace in {{ include "longshore.poolNamespaces" . }}
      reason: Forbidden
      message: outside its own namespace and its pools', Longshore may create a pod only as a dry run
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: {{ $name }}-dry-run-only
  labels: {{- include "longshore.labels" . | nindent 4 }}
spec:
  policyName: {{ $name }}-dry-run-only
  validationActions: [Deny]
{{- end }}
