{{- if or .Values.apiServerURL .Values.apiServerCA .Values.ignoreClusterRegistrationLabels }}
{{- $config := pick .Values "apiServerURL" "ignoreClusterRegistrationLabels" }}
apiVersion: v1
kind: ConfigMap
metadata:
  name: fleet-controller
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "plimsoll.labels" . | nindent 4 }}
data:
  config: {{ set $config "apiServerCA" (b64enc .Values.apiServerCA) | toJson | quote }}
{{- end }}
