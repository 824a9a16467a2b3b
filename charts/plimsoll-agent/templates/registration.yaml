{{- if .Values.token }}
apiVersion: v1
kind: Secret
metadata:
  name: fleet-agent-bootstrap
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "plimsoll.labels" . | nindent 4 }}
data:
  apiServerURL: {{ required "set apiServerURL to the management cluster's address" .Values.apiServerURL | b64enc | quote }}
  clusterNamespace: {{ required "set clusterNamespace to the token's namespace" .Values.clusterNamespace | b64enc | quote }}
  {{- range list "apiServerCA" "token" "tokenName" "systemRegistrationNamespace" }}
  {{ . }}: {{ get $.Values . | b64enc | quote }}
  {{- end }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: fleet-agent
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "plimsoll.labels" . | nindent 4 }}
  annotations:
    # The controller's Bundle takes this release over, and holds none.
    helm.sh/resource-policy: keep
data:
  clusterName: {{ .Values.clusterName | quote }}
  config: {{ pick .Values "agentTLSMode" "clientID" "labels" | toJson | quote }}
{{- else }}
{{- /* One that was written without that annotation would be pruned, and with it the cluster's identity. */}}
{{- $live := lookup "v1" "ConfigMap" .Release.Namespace "fleet-agent" }}
{{- $annotations := dig "metadata" "annotations" dict $live }}
{{- if and (eq (get $annotations "meta.helm.sh/release-name") .Release.Name) (not (hasKey $annotations "helm.sh/resource-policy")) }}
apiVersion: v1
kind: ConfigMap
metadata:
  name: fleet-agent
  namespace: {{ .Release.Namespace | quote }}
  annotations:
    helm.sh/resource-policy: keep
data: {{ dig "data" dict $live | toJson }}
{{- end }}
{{- end }}
