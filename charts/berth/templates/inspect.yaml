# The replicas answer `berth status` and the like only to a token of this account. It has no rights.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: berth-inspector
  namespace: {{ .Release.Namespace }}
  labels: {{- include "berth.labels" . | nindent 4 }}
automountServiceAccountToken: false
{{- if .Values.rbac.create }}
{{- $clusterRole := printf "%s:inspect" (include "berth.clusterName" .) }}
---
# To ask the replicas, whose answers span all tenants.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: berth-inspect
  namespace: {{ .Release.Namespace }}
  labels: {{- include "berth.labels" . | nindent 4 }}
rules:
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [list]
  - apiGroups: [""]
    resources: [serviceaccounts/token]
    resourceNames: [berth-inspector]
    verbs: [create]
  - apiGroups: [""]
    resources: [pods/proxy]
    verbs: [get]
---
# To read what Kubernetes knows. A RoleBinding confines it to one tenant's namespace.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ $clusterRole }}
  labels: {{- include "berth.labels" . | nindent 4 }}
rules:
  - apiGroups: [gateway.networking.k8s.io]
    resources: [gatewayclasses, gateways, listenersets, httproutes, grpcroutes, tlsroutes, tcproutes, udproutes, backendtlspolicies]
    verbs: [get, list, watch]
  - apiGroups: [berth.dev]
    resources: [backends, httproutefilters, backendtrafficpolicies, clienttrafficpolicies, securitypolicies, envoyextensionpolicies]
    verbs: [get, list, watch]
  # Cluster-scoped, so a RoleBinding gives none of them.
  - apiGroups: [berth.dev]
    resources: [hostnameclaims]
    verbs: [get, list, watch]
  - apiGroups: [""]
    resources: [pods]
    verbs: [list, watch]
{{- with .Values.rbac.operators }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: berth-inspect
  namespace: {{ $.Release.Namespace }}
  labels: {{- include "berth.labels" $ | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: berth-inspect}
subjects: {{- toYaml . | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: {{ $clusterRole }}
  labels: {{- include "berth.labels" $ | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ quote $clusterRole }}}
subjects: {{- toYaml . | nindent 2 }}
{{- end }}
{{- end }}
