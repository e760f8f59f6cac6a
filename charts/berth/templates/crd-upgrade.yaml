{{- define "berth.hook" -}}
labels:
  app.kubernetes.io/name: berth-crds
  app.kubernetes.io/instance: {{ .Release.Name | quote }}
annotations:
  helm.sh/hook: pre-upgrade
  helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
{{- end }}
{{- if .Values.crds.upgrade }}
{{- $name := printf "%s:crds" (include "berth.clusterName" .) }}
# The right to change CRDs exists only while this Job runs, and covers Berth's own alone.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: berth-crds
  namespace: {{ .Release.Namespace }}
  {{- include "berth.hook" . | nindent 2 }}
{{- if .Values.rbac.create }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ $name }}
  {{- include "berth.hook" . | nindent 2 }}
rules:
  - apiGroups: [apiextensions.k8s.io]
    resources: [customresourcedefinitions]
    resourceNames:
      {{- range $path, $_ := .Files.Glob "crds/*.yaml" }}
      - {{ base $path | trimSuffix ".yaml" }}
      {{- end }}
    verbs: [create, patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: {{ $name }}
  {{- include "berth.hook" . | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ quote $name }}}
subjects:
  - {kind: ServiceAccount, name: berth-crds, namespace: {{ .Release.Namespace }}}
{{- end }}
---
apiVersion: batch/v1
kind: Job
metadata:
  name: berth-crds
  namespace: {{ .Release.Namespace }}
  {{- include "berth.hook" . | nindent 2 }}
    helm.sh/hook-weight: "1"
spec:
  backoffLimit: 3
  template:
    metadata:
      labels:
        app.kubernetes.io/name: berth-crds
    spec:
      serviceAccountName: berth-crds
      restartPolicy: Never
      {{- include "berth.pod" . | nindent 6 }}
      containers:
        - name: crds
          {{- include "berth.container" . | nindent 10 }}
          args: [crds, --apply]
{{- end }}
