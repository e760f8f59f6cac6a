{{- range $name, $class := .Values.classes }}
{{- if dig "enabled" true $class }}
{{- $spec := deepCopy ($class.parameters | default dict) }}
{{- $isDedicated := eq (dig "fleet" "mode" "Shared" $spec) "Dedicated" }}
{{- if and $isDedicated $.Values.rbac.create (not $.Values.rbac.dedicatedFleets) }}
{{- fail (printf "classes.%s is dedicated, which needs rbac.dedicatedFleets; disable the class or allow them" $name) }}
{{- end }}
{{- if and $.Values.imagePullSecrets (not $isDedicated) }}
{{- $workload := ternary "envoyDaemonSet" "envoyDeployment" (hasKey (dig "provider" "kubernetes" dict $spec) "envoyDaemonSet") }}
{{- $pod := dict "pod" (dict "imagePullSecrets" $.Values.imagePullSecrets) }}
{{- $spec = merge $spec (dict "provider" (dict "kubernetes" (dict $workload $pod))) }}
{{- end }}
{{- if and $.Values.imagePullSecrets (hasKey $spec "edge") (not (dig "edge" "className" "" $spec)) }}
{{- $workload := ternary "envoyDaemonSet" "envoyDeployment" (hasKey (dig "edge" "provider" "kubernetes" dict $spec) "envoyDaemonSet") }}
{{- $pod := dict "pod" (dict "imagePullSecrets" $.Values.imagePullSecrets) }}
{{- $spec = merge $spec (dict "edge" (dict "provider" (dict "kubernetes" (dict $workload $pod)))) }}
{{- end }}
---
apiVersion: berth.dev/v1alpha1
kind: EnvoyProxy
metadata:
  name: {{ quote $name }}
  namespace: {{ $.Release.Namespace }}
  labels: {{- include "berth.labels" $ | nindent 4 }}
spec: {{- toYaml $spec | nindent 2 }}
---
apiVersion: gateway.networking.k8s.io/v1
kind: GatewayClass
metadata:
  name: {{ quote $name }}
  labels: {{- include "berth.labels" $ | nindent 4 }}
spec:
  controllerName: {{ $.Values.controllerName }}
  parametersRef:
    group: berth.dev
    kind: EnvoyProxy
    namespace: {{ $.Release.Namespace }}
    name: {{ quote $name }}
{{- range $role := list "defaults" "enforced" }}
{{- range $kind, $settings := get $class $role | default dict }}
{{- $target := dict "group" "gateway.networking.k8s.io" "kind" "GatewayClass" "name" $name }}
---
apiVersion: berth.dev/v1alpha1
kind: {{ title $kind }}
metadata:
  name: {{ printf "%s-%s" $name $role | quote }}
  namespace: {{ $.Release.Namespace }}
  labels: {{- include "berth.labels" $ | nindent 4 }}
spec: {{- merge (dict "targetRefs" (list $target) "enforced" (eq $role "enforced")) $settings | toYaml | nindent 2 }}
{{- end }}
{{- end }}
{{- end }}
{{- end }}
