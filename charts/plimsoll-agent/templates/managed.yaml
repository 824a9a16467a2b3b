{{- /* A class cannot change, so another one gets another name. */}}
{{- define "plimsoll.priorityClassName" -}}
plimsoll-agent-{{ toJson . | sha256sum | trunc 8 }}
{{- end }}

{{- /* A selector cannot change, so one that another release has written stays. */}}
{{- define "plimsoll.agentInstance" -}}
{{- $live := lookup "apps/v1" "Deployment" .Release.Namespace "plimsoll-agent" }}
{{- dig "spec" "selector" "matchLabels" "app.kubernetes.io/instance" .Release.Name $live }}
{{- end }}

{{- $managed := .Values.managed }}
{{- $labels := include "plimsoll.labels" (dict "Chart" .Chart "Release" (dict "Name" (include "plimsoll.agentInstance" .))) }}
{{- if hasKey $managed "priorityClass" }}
---
apiVersion: scheduling.k8s.io/v1
kind: PriorityClass
metadata:
  name: {{ include "plimsoll.priorityClassName" $managed.priorityClass }}
  labels: {{- nindent 4 $labels }}
value: {{ int64 $managed.priorityClass.value }}
preemptionPolicy: {{ $managed.priorityClass.preemptionPolicy | default "PreemptLowerPriority" | quote }}
{{- end }}

{{- if hasKey $managed "podDisruptionBudget" }}
{{- $most := $managed.podDisruptionBudget.maxUnavailable | default "0" | toString }}
{{- $least := $managed.podDisruptionBudget.minAvailable | default "0" | toString }}
{{- if and (ne $most "0") (ne $least "0") }}
{{- fail "agentSchedulingCustomization.podDisruptionBudget has both maxUnavailable and minAvailable; set one" }}
{{- end }}
{{- $isLeast := or (ne $least "0") (and $managed.podDisruptionBudget.minAvailable (not $managed.podDisruptionBudget.maxUnavailable)) }}
{{- $amount := ternary $least $most (not (not $isLeast)) }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: plimsoll-agent
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- nindent 4 $labels }}
spec:
  selector:
    matchLabels: {{- nindent 6 $labels }}
  {{ if $isLeast }}minAvailable{{ else }}maxUnavailable{{ end }}: {{ if regexMatch "^[0-9]+$" $amount }}{{ atoi $amount }}{{ else }}{{ quote $amount }}{{ end }}
{{- end }}

{{- if $managed.networkPolicy }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: plimsoll-agent
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- nindent 4 $labels }}
spec:
  podSelector:
    matchLabels: {{- nindent 6 $labels }}
  policyTypes: [Egress]
  egress: [{}]
{{- end }}
