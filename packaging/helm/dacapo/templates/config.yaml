{{- $policy := include "dacapo.policy" . -}}
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "dacapo.metadata" . | nindent 2 }}
data:
  dacapo.toml: |
    include = ["more.toml"]

    [daemon]
    listen = "{{ .Values.listenAddress | default "" | replace "::" "[::]" }}:{{ .Values.port }}"

    [defaults]
    stop.grace = {{ include "dacapo.string" .Values.stopGraceSeconds }}

    [kubernetes]
    namespace = {{ .Release.Namespace | quote }}
    watch_pods = {{ .Values.watchPods }}
    {{- if .Values.compactMetrics }}
    compact_metrics = true
    {{- end }}
    failover = {{ .Values.failover }}
    {{- if $policy }}
    eviction.policy = "policy.yaml"
    eviction.dry_run = {{ .Values.eviction.dryRun }}
    eviction.count_clean = {{ .Values.eviction.countClean }}
    eviction.interval = {{ .Values.eviction.interval | toJson }}
    {{- /* Only those that are given, because a key that `config` also sets would be an error. */}}
    {{- range $key, $value := .Values.eviction.owner }}
    {{- if toString $value }}
    eviction.owner.{{ snakecase $key }} = {{ toJson $value }}
    {{- end }}
    {{- end }}
  policy.yaml: {{ $policy | quote }}
    {{- end }}
  more.toml: {{ .Values.config | quote }}
