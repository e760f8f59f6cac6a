{{- /*
The API server stores a spec that is almost 10,000 levels deep and then cannot decode it, since its managedFields
are deeper still. From then on every list of that kind fails, for everybody, until the object is removed from etcd.
A CRD's own rules cannot see the unknown fields that it keeps, so only an admission policy can refuse such a spec.
*/}}
{{- if .Values.admissionPolicy }}
{{- $depth := 64 }}
{{- /* Most values are strings, and the API server limits what an expression may cost. */}}
{{- $children := "type(v) == string || (type(v) == map ? v.map(k, v[k]) : type(v) == list ? v : [])" }}
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: depth.{{ .Release.Namespace }}.berth.dev
  labels: {{- include "berth.labels" . | nindent 4 }}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - apiGroups: [berth.dev]
        apiVersions: ["*"]
        operations: [CREATE, UPDATE]
        resources: [envoyproxies, clienttrafficpolicies, securitypolicies, envoyextensionpolicies]
  matchConditions:
    - name: spec-changes
      expression: has(object.spec) && (oldObject == null || !has(oldObject.spec) || object.spec != oldObject.spec)
  validations:
    {{- /* CEL has no recursion, so each level is one more loop. */}}
    - expression: "[object.spec].all(v, {{ repeat $depth (print $children ".all(v, ") }}type(v) != map && type(v) != list{{ repeat $depth ")" }})"
      message: spec is nested more than {{ $depth }} deep
      reason: Invalid
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: depth.{{ .Release.Namespace }}.berth.dev
  labels: {{- include "berth.labels" . | nindent 4 }}
spec:
  policyName: depth.{{ .Release.Namespace }}.berth.dev
  validationActions: [Deny]
{{- end }}
