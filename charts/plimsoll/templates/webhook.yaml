{{- $service := .Values.webhook.service }}
{{- $hasFleetsName := eq $service.name "gitjob" }}
{{- if not (and $hasFleetsName (include "plimsoll.isTaken" (dict "root" . "kind" "Service" "name" "gitjob"))) }}
{{- $isShared := and $hasFleetsName (include "plimsoll.besideFleet" .) }}
{{- $annotations := deepCopy ($service.annotations | default dict) }}
{{- if $isShared }}
{{- $annotations = merge $annotations (include "plimsoll.sharedAnnotations" . | fromYaml) }}
{{- end -}}
apiVersion: v1
kind: Service
metadata:
  name: {{ $service.name }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "plimsoll.labels" . | nindent 4 }}
  annotations: {{- toYaml $annotations | nindent 4 }}
spec:
  type: {{ $service.type }}
  selector:
    {{- if $isShared }}
    app: gitjob
    {{- else }}
    {{- include "plimsoll.labels" . | nindent 4 }}
    fleet.cattle.io/shard-default: "true"
    {{- end }}
  ports:
    - name: http
      port: {{ $service.port }}
      targetPort: {{ if $isShared }}8080{{ else }}webhook{{ end }}
{{- end }}
