{{- /* Only what is set, since each field here wins over the same in Fleet's ConfigMap. */}}
{{- $config := dict }}
{{- range $name, $value := pick .Values "apiServerURL" "apiServerCA" "ignoreClusterRegistrationLabels" "agentCheckinInterval" }}
{{- if $value }}
{{- $_ := set $config $name (ternary (toString $value | b64enc) $value (eq $name "apiServerCA")) }}
{{- end }}
{{- end }}
{{- $isTaken := include "plimsoll.isTaken" (dict "root" . "kind" "ConfigMap" "name" "fleet-controller") }}
{{- /* Helm would leave a kept one as it was, with settings that have been removed. */}}
{{- $isKept := and (not $isTaken) (include "plimsoll.besideFleet" .) (lookup "v1" "ConfigMap" .Release.Namespace "fleet-controller") }}
{{- if or $config $isKept -}}
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ if $isTaken }}plimsoll-controller{{ else }}fleet-controller{{ end }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "plimsoll.labels" . | nindent 4 }}
  {{- if not $isTaken }}
  annotations: {{- include "plimsoll.sharedAnnotations" . | nindent 4 }}
  {{- end }}
data:
  config: {{ toJson $config | quote }}
{{- end }}
