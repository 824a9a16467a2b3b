{{- /* Templates, since Helm never upgrades what is in a chart's crds/ folder. */}}
{{- $files := .Files.Glob "definitions/*.yaml" }}
{{- if not $files }}
{{- fail "definitions/ is empty; it must be a link to the crds/ folder of the checkout" }}
{{- end }}
{{- range $path, $_ := $files }}
{{- $crd := $.Files.Get $path | fromYaml }}
{{- if $.Values.keep }}
{{- $crd = merge $crd (dict "metadata" (dict "annotations" (dict "helm.sh/resource-policy" "keep"))) }}
{{- end }}
---
{{ toYaml $crd }}
{{- end }}
