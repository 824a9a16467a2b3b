{{- /* The parentheses allow for `helm upgrade --reuse-values` from a release that lacks these values. */}}
{{- $duties := list }}
{{- if eq (toString (.Values.localCluster).enabled) "false" }}
{{- $duties = append $duties "--local-cluster=false" }}
{{- end }}
{{- if eq (toString .Values.restoreCRDs) "false" }}
{{- $duties = append $duties "--restore-crds=false" }}
{{- end }}
{{- if eq (toString .Values.commitLabels) "changed" }}
{{- $duties = append $duties "--commit-labels=changed" }}
{{- end }}
{{- if ((.Values.agent).image).repository }}
{{- $agent := .Values.agent }}
{{- $duties = append $duties (printf "--agent-image=%s:%s" $agent.image.repository ($agent.image.tag | default .Chart.AppVersion)) }}
{{- /* Kubernetes would expand $(NAME) in an argument. */}}
{{- $duties = append $duties (printf "--agent-values=%s" ($agent.values | default dict | toJson | replace "$" "\\u0024")) }}
{{- with $agent.rolloutStrategy }}
{{- $duties = append $duties (printf "--agent-rollout=%s" (toJson .)) }}
{{- end }}
{{- end }}
{{- $besideFleet := include "plimsoll.besideFleet" . -}}
{{ include "plimsoll.account" . }}
{{- range prepend .Values.shards (dict "id" "") }}
{{- $pod := dict "name" "plimsoll" "nodeSelector" .nodeSelector }}
{{- $webhookPort := 8081 }}
{{- if and $besideFleet (not .id) }}
{{- /* The label and the ports of Fleet's gitjob, so that its Service reaches whichever of us runs. */}}
{{- $webhookPort = 8080 }}
{{- $pod = merge $pod (dict "metricsPort" 8081 "podLabels" (dict "app" "gitjob")) }}
{{- end }}
{{- $args := concat (list "controller" (printf "--webhook-addr=0.0.0.0:%d" $webhookPort)) $duties }}
{{- if .id }}
{{- $_ := set $pod "name" (printf "plimsoll-shard-%s" .id) }}
{{- $args = append $args (printf "--shard-id=%s" .id) }}
{{- end }}
{{- $labels := dict "fleet.cattle.io/shard-id" .id "fleet.cattle.io/shard-default" (empty .id | toString) }}
{{- $ports := list (dict "name" "webhook" "containerPort" $webhookPort) }}
---
{{ include "plimsoll.deployment" (merge (dict "root" $ "args" $args "labels" $labels "ports" $ports) $pod) }}
{{- end }}
