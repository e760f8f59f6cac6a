# Envoys try every address of this name in turn. A replica is in DNS before it is Ready, so that caches
# have it by the time that it serves; until then it turns Envoys away at once.
apiVersion: v1
kind: Service
metadata:
  name: berth-xds
  namespace: {{ .Release.Namespace }}
  labels: {{- include "berth.labels" . | nindent 4 }}
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector: {{- include "berth.selector" . | nindent 4 }}
  ports:
    - {name: xds, port: 18000, targetPort: xds}
    - {name: http, port: 9090, targetPort: http}
