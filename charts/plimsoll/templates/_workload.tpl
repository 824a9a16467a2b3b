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

{{- /* Takes root (the chart's context), name, args, and optionally labels, ports and nodeSelector. */}}
{{- define "plimsoll.deployment" -}}
{{- $values := .root.Values }}
{{- $labels := merge (include "plimsoll.labels" .root | fromYaml) (.labels | default dict) }}
{{- $repository := required "set image.repository to the image that you built from the Dockerfile" $values.image.repository -}}
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ .name }}
  namespace: {{ .root.Release.Namespace | quote }}
  labels: {{- toYaml $labels | nindent 4 }}
spec:
  replicas: {{ $values.replicas }}
  selector:
    matchLabels: {{- toYaml $labels | nindent 6 }}
  template:
    metadata:
      labels: {{- toYaml $labels | nindent 8 }}
      annotations: {{- toYaml $values.podAnnotations | nindent 8 }}
    spec:
      serviceAccountName: {{ .root.Chart.Name }}
      imagePullSecrets: {{- toYaml $values.imagePullSecrets | nindent 8 }}
      priorityClassName: {{ $values.priorityClassName | quote }}
      nodeSelector: {{- merge (dict) (.nodeSelector | default dict) $values.nodeSelector | toYaml | nindent 8 }}
      tolerations: {{- toYaml $values.tolerations | nindent 8 }}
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
            - --metrics-addr=0.0.0.0:8080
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
              containerPort: 8080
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
