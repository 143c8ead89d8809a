{{- /* The scheduler makes a pool's pods, so writing a pool must take the right to make pods. */}}
{{- if .Values.runners.enabled }}
{{- $name := print (include "longshore.name" .) "-pools" }}
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: {{ $name }}
  labels: {{- include "longshore.labels" . | nindent 4 }}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - {apiGroups: [longshore.io], apiVersions: ["*"], resources: [runnerpools], operations: [CREATE, UPDATE]}
  validations:
    - expression: >-
        (oldObject != null && object.spec == oldObject.spec) ||
        authorizer.group('').resource('pods').namespace(request.namespace).check('create').allowed()
      reason: Forbidden
      message: a RunnerPool runs pods, so only someone who may create pods in its namespace may write one
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: {{ $name }}
  labels: {{- include "longshore.labels" . | nindent 4 }}
spec:
  policyName: {{ $name }}
  validationActions: [Deny]
{{- end }}
