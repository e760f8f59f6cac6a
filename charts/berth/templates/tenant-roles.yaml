{{- if and .Values.rbac.create .Values.rbac.tenantRoles }}
{{- /* Status is left out: it is Berth's word to a route's parents and to other controllers. */}}
{{- $roles := dict
  "view" (dict "into" (list "view" "edit" "admin") "verbs" (list "get" "list" "watch"))
  "edit" (dict "into" (list "edit" "admin") "verbs" (list "create" "update" "patch" "delete" "deletecollection"))
}}
{{- range $name, $role := $roles }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ include "berth.clusterName" $ }}:{{ $name }}
  labels:
    {{- include "berth.labels" $ | nindent 4 }}
    {{- range $role.into }}
    rbac.authorization.k8s.io/aggregate-to-{{ . }}: "true"
    {{- end }}
rules:
  - apiGroups: [gateway.networking.k8s.io]
    resources: [gateways, listenersets, httproutes, grpcroutes, tlsroutes, tcproutes, udproutes, backendtlspolicies, referencegrants]
    verbs: {{ toJson $role.verbs }}
  - apiGroups: [berth.dev]
    resources: [envoyproxies, backends, httproutefilters, backendtrafficpolicies, clienttrafficpolicies, securitypolicies, envoyextensionpolicies]
    verbs: {{ toJson $role.verbs }}
{{- end }}
{{- end }}
