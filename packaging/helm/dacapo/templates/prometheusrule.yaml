{{- if (.Values.prometheusRule).enabled -}}
{{- /* The file is a link to packaging/prometheus/alerts.yml, and `helm package` stores what it leads to. */ -}}
{{- $alerts := .Files.Get "files/alerts.yml" -}}
{{- if not (fromYaml $alerts).groups }}
{{- fail "cannot make the PrometheusRule: files/alerts.yml has no rules; check the chart out with symbolic links" }}
{{- end -}}
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  {{- include "dacapo.metadata" . | nindent 2 }}
    {{- with .Values.prometheusRule.labels }}{{ include "dacapo.strings" . | nindent 4 }}{{ end }}
spec:
  {{- $alerts | nindent 2 }}
{{- end }}
