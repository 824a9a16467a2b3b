{{- $service := .Values.webhook.service -}}
apiVersion: v1
kind: Service
metadata:
  name: {{ $service.name }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "plimsoll.labels" . | nindent 4 }}
  annotations: {{- toYaml $service.annotations | nindent 4 }}
spec:
  type: {{ $service.type }}
  selector:
    {{- include "plimsoll.labels" . | nindent 4 }}
    fleet.cattle.io/shard-default: "true"
  ports:
    - name: http
      port: {{ $service.port }}
      targetPort: webhook
