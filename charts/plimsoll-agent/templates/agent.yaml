{{- $values := deepCopy .Values }}
{{- $managed := .Values.managed }}
{{- /* Merged over the defaults, a request could come to exceed the default limit. */}}
{{- if hasKey $managed "resources" }}
{{- $_ := set $values "resources" $managed.resources }}
{{- end }}
{{- if not $values.affinity }}
{{- $wish := dict "key" "fleet.cattle.io/agent" "operator" "In" "values" (list "true") }}
{{- $terms := list (dict "weight" 1 "preference" (dict "matchExpressions" (list $wish))) }}
{{- $_ := set $values "affinity" (dict "nodeAffinity" (dict "preferredDuringSchedulingIgnoredDuringExecution" $terms)) }}
{{- end }}
{{- if hasKey $managed "priorityClass" }}
{{- $_ := set $values "priorityClassName" (include "plimsoll.priorityClassName" $managed.priorityClass) }}
{{- end }}
{{- $args := list "agent" }}
{{- if .Values.replaceFleetAgent }}
{{- $args = append $args "--replace-fleet-agent=true" }}
{{- end }}
{{- /* The old pod stays until the new one has reached the management cluster. */}}
{{- $strategy := dict "type" "RollingUpdate" "rollingUpdate" (dict "maxUnavailable" 0 "maxSurge" 1) }}
{{- $release := dict "Name" (include "plimsoll.agentInstance" .) "Namespace" .Release.Namespace }}
{{- $root := dict "Values" $values "Chart" .Chart "Release" $release }}
{{- $workload := dict "root" $root "name" "plimsoll-agent" "args" $args "strategy" $strategy "hostNetwork" .Values.hostNetwork }}
{{- if .Values.hostNetwork }}
{{- /* On a node's network, the two can run side by side only with different ports. */}}
{{- $version := list .Chart.AppVersion (omit .Values "global") | toJson | adler32sum | atoi }}
{{- $_ := set $workload "metricsPort" (add 20000 (mod $version 10000)) }}
{{- end -}}
{{ include "plimsoll.account" . }}
---
{{ include "plimsoll.deployment" $workload }}
