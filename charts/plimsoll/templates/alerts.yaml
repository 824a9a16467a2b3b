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
        - alert: PlimsollGitRepoNotReady
          expr: fleet_gitrepo_ready_clusters < fleet_gitrepo_desired_ready_clusters
          for: 30m
          labels: {severity: warning}
          annotations:
            summary: {{`Some clusters are not ready. Run: plimsoll why -n {{ $labels.namespace }} gitrepo/{{ $labels.name }}` | quote }}
{{- end }}
