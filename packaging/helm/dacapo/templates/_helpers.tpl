{{/* `helm upgrade --reuse-values` leaves out the defaults of values that are new, so each template must do without them. */}}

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

{{/* The name of what is made outside the release's namespace, where two releases could meet. */}}
{{- define "dacapo.clusterName" -}}
{{ .Release.Namespace }}-{{ .Release.Name }}
{{- end }}

{{- define "dacapo.subjects" -}}
- {kind: ServiceAccount, name: {{ .Release.Name | quote }}, namespace: {{ .Release.Namespace | quote }}}
{{- end }}

{{/* A value as a string. A values file makes floats of all numbers, and toString would write 20250101 as 2.0250101e+07. */}}
{{- define "dacapo.string" -}}
{{- kindIs "float64" . | ternary (toJson .) (toString .) }}
{{- end }}

{{/* A user's labels or annotations. Each becomes a string, since --set makes numbers and booleans of them. */}}
{{- define "dacapo.strings" -}}
{{- $strings := dict }}
{{- range $key, $value := . }}{{ $_ := set $strings $key (include "dacapo.string" $value) }}{{ end }}
{{- toYaml $strings }}
{{- end }}

{{/* The names of the Leases that agents write, as JSON. */}}
{{- define "dacapo.leases" -}}
{{- $leases := .Values.singletonLeases | default list }}
{{- if and (include "dacapo.policy" .) (not .Values.eviction.dryRun) }}
{{- $leases = append $leases "dacapo-evictions" }}
{{- end }}
{{- toJson $leases }}
{{- end }}

{{- define "dacapo.image" -}}
{{- with .Values.image }}
{{- if .digest }}{{ .repository }}@{{ .digest }}{{ else }}{{ .repository }}:{{ include "dacapo.string" (.tag | default $.Chart.AppVersion) }}{{ end }}
{{- end }}
{{- end }}

{{/* The user's tolerations and those that a feature cannot do without, as JSON. */}}
{{- define "dacapo.tolerations" -}}
{{- $everything := dict "operator" "Exists" }}
{{- $tolerations := hasKey .Values "tolerations" | ternary .Values.tolerations (list $everything) }}
{{- $needed := list }}
{{- if .Values.hostNetwork }}
{{- /* A node whose pod network is broken has these, and a DaemonSet does not tolerate not-ready:NoSchedule by itself. */}}
{{- $needed = list "node.kubernetes.io/not-ready" "node.kubernetes.io/network-unavailable" }}
{{- end }}
{{- if .Values.failover }}
{{- /* An agent must outlast this taint in order to remove it. */}}
{{- $needed = append $needed "node.kubernetes.io/out-of-service" }}
{{- end }}
{{- if not (has $everything $tolerations) }}
{{- range $needed }}{{ $tolerations = append $tolerations (dict "key" . "operator" "Exists") }}{{ end }}
{{- end }}
{{- toJson (uniq $tolerations) }}
{{- end }}
