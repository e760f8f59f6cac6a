{{- if .Values.rateLimit.enabled }}
{{- $values := .Values.rateLimit }}
{{- $redis := $values.redis }}
{{- $selector := dict "app.kubernetes.io/name" "berth-rate-limit" "app.kubernetes.io/instance" .Release.Name }}
{{- $labels := merge (dict) $selector (include "berth.labels" . | fromYaml) }}
# The service only counts. Each rule's limit comes with the request, and the proxy compares the two.
apiVersion: v1
kind: ConfigMap
metadata:
  name: berth-rate-limit
  namespace: {{ .Release.Namespace }}
  labels: {{- toYaml $labels | nindent 4 }}
data:
  berth.yaml: |
    domain: berth
    descriptors:
      {{- range list "second" "minute" "hour" "day" "week" "month" "year" }}
      - {key: {{ . }}, rate_limit: {unit: {{ . }}, requests_per_unit: 4294967295}}
      {{- end }}
---
apiVersion: v1
kind: Service
metadata:
  name: berth-rate-limit
  namespace: {{ .Release.Namespace }}
  labels: {{- toYaml $labels | nindent 4 }}
spec:
  selector: {{- toYaml $selector | nindent 4 }}
  ports:
    - {name: grpc, port: 18001, targetPort: grpc}
---
# Only the proxy can be reached from outside the pod. The others are sidecars, which start before it and stop after it.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: berth-rate-limit
  namespace: {{ .Release.Namespace }}
  labels: {{- toYaml $labels | nindent 4 }}
spec:
  replicas: {{ if $redis.url }}{{ $values.replicas }}{{ else }}1{{ end }}
  strategy:
    type: RollingUpdate
    rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
  selector:
    matchLabels: {{- toYaml $selector | nindent 6 }}
  template:
    metadata:
      labels: {{- toYaml $labels | nindent 8 }}
    spec:
      automountServiceAccountToken: false
      {{- include "berth.pod" . | nindent 6 }}
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {{- toYaml $selector | nindent 14 }}
      initContainers:
        {{- if not $redis.url }}
        - name: valkey
          restartPolicy: Always
          image: {{ $values.valkey.image | quote }}
          imagePullPolicy: {{ .Values.imagePullPolicy }}
          command: [valkey-server]
          args: [--bind, 127.0.0.1, --save, "", --maxmemory, {{ $values.valkey.maxMemory | quote }}, --maxmemory-policy, volatile-ttl]
          startupProbe:
            exec: {command: [valkey-cli, ping]}
            periodSeconds: 1
            failureThreshold: 60
          resources: {{- toYaml $values.resources | nindent 12 }}
          securityContext: {{- toYaml .Values.securityContext | nindent 12 }}
        {{- end }}
        - name: ratelimit
          restartPolicy: Always
          image: {{ $values.image | quote }}
          imagePullPolicy: {{ .Values.imagePullPolicy }}
          command: [/bin/ratelimit]
          env:
            - {name: HOST, value: 127.0.0.1}
            - {name: GRPC_HOST, value: 127.0.0.1}
            - {name: DEBUG_HOST, value: 127.0.0.1}
            - {name: RUNTIME_ROOT, value: /data}
            - {name: RUNTIME_SUBDIRECTORY, value: ratelimit}
            - {name: RUNTIME_WATCH_ROOT, value: "false"}
            - {name: RUNTIME_IGNOREDOTFILES, value: "true"}
            - {name: DISABLE_STATS, value: "true"}
            {{- /* Otherwise a counter for one second would stay in the store for five minutes. */}}
            - {name: EXPIRATION_JITTER_MAX_SECONDS, value: "0"}
            - {name: REDIS_SOCKET_TYPE, value: tcp}
            - {name: REDIS_URL, value: {{ $redis.url | default "127.0.0.1:6379" | quote }}}
            {{- if $redis.url }}
            - {name: REDIS_TLS, value: {{ $redis.tls | quote }}}
            {{- with $redis.authSecret }}
            - name: REDIS_AUTH
              valueFrom: {secretKeyRef: {name: {{ quote . }}, key: auth}}
            {{- end }}
            {{- end }}
            {{- with $values.extraEnv }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
          resources: {{- toYaml $values.resources | nindent 12 }}
          securityContext: {{- toYaml .Values.securityContext | nindent 12 }}
          terminationMessagePolicy: FallbackToLogsOnError
          volumeMounts:
            - {name: config, mountPath: /data/ratelimit/config}
      containers:
        - name: proxy
          image: {{ .Values.image | quote }}
          imagePullPolicy: {{ .Values.imagePullPolicy }}
          args:
            - rate-limit-proxy
            - --address={{ ternary "[::]" "0.0.0.0" .Values.ipv6 }}:18001
            - --credentials=/credentials
            - --counters-per-namespace={{ int $values.countersPerNamespace }}
            - --log-format={{ .Values.log.format }}
          ports:
            - {name: grpc, containerPort: 18001}
          readinessProbe:
            tcpSocket: {port: grpc}
            periodSeconds: 2
          {{- /* Until kube-proxy has stopped sending it connections. */}}
          lifecycle:
            preStop: {sleep: {seconds: 5}}
          resources: {{- toYaml $values.resources | nindent 12 }}
          securityContext: {{- toYaml .Values.securityContext | nindent 12 }}
          terminationMessagePolicy: FallbackToLogsOnError
          volumeMounts:
            - {name: credentials, mountPath: /credentials}
      volumes:
        - name: config
          configMap: {name: berth-rate-limit}
        - name: credentials
          secret: {secretName: berth-rate-limit}
{{- if and $redis.url .Values.podDisruptionBudget.enabled }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: berth-rate-limit
  namespace: {{ .Release.Namespace }}
  labels: {{- toYaml $labels | nindent 4 }}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {{- toYaml $selector | nindent 6 }}
{{- end }}
{{- end }}
