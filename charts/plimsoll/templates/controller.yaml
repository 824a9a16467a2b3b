{{ include "plimsoll.account" . }}
{{- range prepend .Values.shards (dict "id" "") }}
{{- $name := "plimsoll" }}
{{- $args := list "controller" "--webhook-addr=0.0.0.0:8081" }}
{{- if .id }}
{{- $name = printf "plimsoll-shard-%s" .id }}
{{- $args = append $args (printf "--shard-id=%s" .id) }}
{{- end }}
{{- $labels := dict "fleet.cattle.io/shard-id" .id "fleet.cattle.io/shard-default" (empty .id | toString) }}
{{- $ports := list (dict "name" "webhook" "containerPort" 8081) }}
---
{{ include "plimsoll.deployment" (dict "root" $ "name" $name "args" $args "labels" $labels "ports" $ports "nodeSelector" .nodeSelector) }}
{{- end }}
