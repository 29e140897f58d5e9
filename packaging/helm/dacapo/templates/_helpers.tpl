{{- define "dacapo.labels" -}}
app.kubernetes.io/name: dacapo
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "dacapo.metadata" -}}
name: {{ .Release.Name | quote }}
namespace: {{ .Release.Namespace | quote }}
labels:
  {{- include "dacapo.labels" . | nindent 2 }}
{{- end }}

{{/* The eviction policy, as YAML. Empty if there is none. */}}
{{- define "dacapo.policy" -}}
{{- with .Values.eviction.policy }}{{ kindIs "string" . | ternary . (toYaml .) }}{{ end }}
{{- end }}
