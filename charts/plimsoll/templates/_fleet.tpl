{{- /* Fleet's chart has three objects of the same names as ours. Offline, as in `helm template`, lookup finds nothing. */}}

{{- /* Not empty if Fleet is installed here, or its Service still is. */}}
{{- define "plimsoll.besideFleet" -}}
{{- if kindIs "bool" .Values.besideFleet }}
{{- ternary "true" "" .Values.besideFleet }}
{{- else }}
{{- $selected := lookup "v1" "Service" .Release.Namespace "gitjob" | dig "spec" "selector" "app" "" }}
{{- if or (eq $selected "gitjob") (lookup "apps/v1" "Deployment" .Release.Namespace "gitjob") }}true{{ end }}
{{- end }}
{{- end }}

{{- /* Takes root, kind and name. Not empty if the object is someone else's, so that the chart must not render it. */}}
{{- define "plimsoll.isTaken" -}}
{{- $live := lookup "v1" .kind .root.Release.Namespace .name }}
{{- if $live }}
{{- if ne (dig "metadata" "annotations" "meta.helm.sh/release-name" "" $live) .root.Release.Name }}true{{ end }}
{{- else if .root.Values.besideFleet }}true
{{- end }}
{{- end }}

{{- /* The annotations of one of the three while it is ours. Fleet needs it too, so it outlives this release. */}}
{{- define "plimsoll.sharedAnnotations" -}}
{{- if include "plimsoll.besideFleet" . }}helm.sh/resource-policy: keep{{ else }}{}{{ end }}
{{- end }}
