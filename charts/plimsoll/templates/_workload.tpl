{{- /* What the controller and the agent have in common. The agent's chart links to this file. */}}

{{- define "plimsoll.labels" -}}
app.kubernetes.io/name: {{ .Chart.Name }}
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- /* An account that may do anything, since bundles may hold anything. A bundle's serviceAccount narrows that. */}}
{{- define "plimsoll.account" -}}
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ .Chart.Name }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "plimsoll.labels" . | nindent 4 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: {{ .Chart.Name }}-{{ .Release.Namespace }}
  labels: {{- include "plimsoll.labels" . | nindent 4 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: cluster-admin
subjects:
  - kind: ServiceAccount
    name: {{ .Chart.Name }}
    namespace: {{ .Release.Namespace | quote }}
{{- end }}

{{- /* The taints that Rancher puts on Linux nodes of a mixed cluster, and a cloud on nodes that it has yet to set up. */}}
{{- define "plimsoll.tolerations" -}}
tolerations:
  - {key: cattle.io/os, operator: Equal, value: linux, effect: NoSchedule}
  - {key: node.cloudprovider.kubernetes.io/uninitialized, operator: Equal, value: "true", effect: NoSchedule}
{{- end }}

{{- /*
Takes root (the chart's context), name and args. Optional: labels, podLabels (which stay out of the selector, since that
cannot change), ports, metricsPort, nodeSelector, hostNetwork and strategy.
*/}}
{{- define "plimsoll.deployment" -}}
{{- $values := .root.Values }}
{{- $labels := merge (include "plimsoll.labels" .root | fromYaml) (.labels | default dict) }}
{{- $metricsPort := .metricsPort | default 8080 | int }}
{{- $tolerations := concat (include "plimsoll.tolerations" . | fromYaml).tolerations ($values.tolerations | default list) }}
{{- $repository := required "set image.repository to where you pushed the image; see docs/image.md" $values.image.repository -}}
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ .name }}
  namespace: {{ .root.Release.Namespace | quote }}
  labels: {{- toYaml $labels | nindent 4 }}
spec:
  replicas: {{ $values.replicas }}
  {{- with .strategy }}
  strategy: {{- toYaml . | nindent 4 }}
  {{- end }}
  selector:
    matchLabels: {{- toYaml $labels | nindent 6 }}
  template:
    metadata:
      labels: {{- merge (dict) $labels (.podLabels | default dict) | toYaml | nindent 8 }}
      annotations: {{- toYaml $values.podAnnotations | nindent 8 }}
    spec:
      serviceAccountName: {{ .root.Chart.Name }}
      imagePullSecrets: {{- toYaml $values.imagePullSecrets | nindent 8 }}
      priorityClassName: {{ $values.priorityClassName | quote }}
      {{- if .hostNetwork }}
      hostNetwork: true
      {{- end }}
      nodeSelector: {{- merge (dict) (.nodeSelector | default dict) ($values.nodeSelector | default dict) (dict "kubernetes.io/os" "linux") | toYaml | nindent 8 }}
      tolerations: {{- uniq $tolerations | toYaml | nindent 8 }}
      affinity: {{- toYaml $values.affinity | nindent 8 }}
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        fsGroup: 65532
        seccompProfile:
          type: RuntimeDefault
      containers:
        - name: plimsoll
          image: "{{ $repository }}:{{ $values.image.tag | default .root.Chart.AppVersion }}"
          imagePullPolicy: {{ $values.image.pullPolicy }}
          args:
            {{- toYaml .args | nindent 12 }}
            - --namespace={{ .root.Release.Namespace }}
            - --leader-elect=true
            - --metrics-addr=0.0.0.0:{{ $metricsPort }}
            - --cache-dir=/var/cache/plimsoll
            - --retry-budget={{ $values.retryBudget }}
            {{- with (($values.resources).limits).memory }}
            - --memory-budget={{ . }}
            {{- end }}
            {{- with $values.cache.sizeLimit }}
            - --disk-budget={{ . }}
            {{- end }}
            {{- range $values.extraArgs }}
            - {{ quote . }}
            {{- end }}
          env:
            - name: PLIMSOLL_LOG_LEVEL
              value: {{ $values.logLevel }}
            - name: PLIMSOLL_LOG_FORMAT
              value: {{ $values.logFormat }}
            - name: TMPDIR
              value: /tmp
            {{- with $values.extraEnv }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
          ports:
            - name: metrics
              containerPort: {{ $metricsPort }}
            {{- with .ports }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
          livenessProbe:
            httpGet: {path: /healthz, port: metrics}
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet: {path: /readyz, port: metrics}
            timeoutSeconds: 5
          resources: {{- toYaml $values.resources | nindent 12 }}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          terminationMessagePolicy: FallbackToLogsOnError
          volumeMounts:
            - name: cache
              mountPath: /var/cache/plimsoll
            - name: tmp
              mountPath: /tmp
      volumes:
        - name: cache
          emptyDir:
            sizeLimit: {{ $values.cache.sizeLimit }}
        - name: tmp
          emptyDir: {}
{{- end }}
