{{- if .Values.metrics.alerts.enabled }}
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: plimsoll
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- merge (include "plimsoll.labels" . | fromYaml) .Values.metrics.alerts.labels | toYaml | nindent 4 }}
spec:
  groups:
    - name: plimsoll
      rules:
        - alert: PlimsollDown
          expr: absent(up{service="plimsoll-metrics", namespace="{{ .Release.Namespace }}"} == 1)
          for: 5m
          labels: {severity: critical}
          annotations:
            summary: No Plimsoll controller answers, so nothing that is pushed is deployed.
        - alert: PlimsollDefinitionsLost
          expr: max(max_over_time(plimsoll_definitions_lacking[15m])) > 0 or sum(increase(plimsoll_definitions_restored_total[15m])) > 0
          labels: {severity: critical}
          annotations:
            summary: Plimsoll's CRDs lost fields, as when Fleet's are applied again. It deploys nothing until they are back. The controller's log says whether they are.
        - alert: PlimsollFleetIsRunning
          expr: max(plimsoll_fleet_controllers) > 0
          for: 5m
          labels: {severity: critical}
          annotations:
            summary: A controller of Fleet's runs beside Plimsoll, and each undoes the other's work. The Clusters' status names it.
        - alert: PlimsollStalled
          expr: max by (kind, namespace, name, reason) (plimsoll_stalled{kind!="Bundle"}) == 1
          for: 5m
          labels: {severity: warning}
          annotations:
            summary: {{`{{ $labels.kind }} {{ $labels.namespace }}/{{ $labels.name }} is stalled by {{ $labels.reason }}. Its Ready message gives the cause.` | quote }}
        - alert: PlimsollRetrying
          expr: max by (kind, namespace, name) (max_over_time(plimsoll_retrying{kind!="Bundle"}[10m])) == 1 unless on (kind, namespace, name) plimsoll_stalled == 1
          for: 1h
          labels: {severity: info}
          annotations:
            summary: {{`{{ $labels.kind }} {{ $labels.namespace }}/{{ $labels.name }} keeps failing and recovering. The controller's log gives the cause.` | quote }}
        - alert: PlimsollGitRepoNotReady
          expr: max by (namespace, name) (plimsoll_ready{kind="GitRepo", reason!="Paused"}) == 0
          for: 30m
          labels: {severity: warning}
          annotations:
            summary: {{`The newest commit is not ready everywhere. Run: plimsoll why -n {{ $labels.namespace }} gitrepo/{{ $labels.name }}` | quote }}
{{- end }}
