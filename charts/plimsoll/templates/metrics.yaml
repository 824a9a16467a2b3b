apiVersion: v1
kind: Service
metadata:
  name: plimsoll-metrics
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "plimsoll.labels" . | nindent 4 }}
    app.kubernetes.io/component: metrics
spec:
  selector: {{- include "plimsoll.labels" . | nindent 4 }}
  ports:
    - name: metrics
      port: 8080
      targetPort: metrics
{{- if .Values.metrics.serviceMonitor.enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  name: plimsoll
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- merge (include "plimsoll.labels" . | fromYaml) .Values.metrics.serviceMonitor.labels | toYaml | nindent 4 }}
spec:
  selector:
    matchLabels:
      {{- include "plimsoll.labels" . | nindent 6 }}
      app.kubernetes.io/component: metrics
  endpoints:
    - port: metrics
      # Keeps each object's own namespace label.
      honorLabels: true
{{- end }}
