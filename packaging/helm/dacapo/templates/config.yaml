{{- $policy := include "dacapo.policy" . -}}
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "dacapo.metadata" . | nindent 2 }}
data:
  dacapo.toml: |
    include = ["more.toml"]

    [daemon]
    listen = ":{{ .Values.port }}"

    [defaults]
    stop.grace = {{ .Values.stopGraceSeconds }}

    [kubernetes]
    namespace = {{ .Release.Namespace | quote }}
    watch_pods = {{ .Values.watchPods }}
    failover = {{ .Values.failover }}
    {{- if $policy }}
    eviction.policy = "policy.yaml"
    eviction.dry_run = {{ .Values.eviction.dryRun }}
    eviction.count_clean = {{ .Values.eviction.countClean }}
    eviction.interval = {{ .Values.eviction.interval | quote }}
  policy.yaml: {{ $policy | quote }}
    {{- end }}
  more.toml: {{ .Values.config | quote }}
