{{- $policy := include "dacapo.policy" . -}}
{{- $evicts := and $policy (not .Values.eviction.dryRun) -}}
{{- $leases := .Values.singletonLeases -}}
{{- if $evicts }}{{ $leases = append $leases "dacapo-evictions" }}{{ end -}}
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "dacapo.metadata" . | nindent 2 }}
{{- if or .Values.watchPods $policy .Values.failover }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ printf "%s-%s" .Release.Namespace .Release.Name | quote }}
rules:
  {{- if or .Values.watchPods $policy }}
  - {apiGroups: [""], resources: [pods], verbs: [list, watch]}
  - {apiGroups: [""], resources: [events], verbs: [list, watch]}
  {{- end }}
  {{- if $policy }}
  - {apiGroups: [""], resources: [pods], verbs: [get]}
  - {apiGroups: [events.k8s.io], resources: [events], verbs: [create]}
  {{- end }}
  {{- if $evicts }}
  - {apiGroups: [""], resources: [pods/eviction], verbs: [create]}
  {{- end }}
  {{- if regexMatch "nodeSelector|nodeFit" $policy }}
  - {apiGroups: [""], resources: [nodes], verbs: [get, list]}
  {{- end }}
  {{- if contains "namespaceLabelSelector" $policy }}
  - {apiGroups: [""], resources: [namespaces], verbs: [get]}
  {{- end }}
  {{- if regexMatch "priorityThreshold|thresholdPriorityClassName" $policy }}
  - {apiGroups: [scheduling.k8s.io], resources: [priorityclasses], verbs: [get]}
  {{- end }}
  {{- if or $evicts (contains "PodsWithoutPDB" $policy) }}
  - {apiGroups: [policy], resources: [poddisruptionbudgets], verbs: [list]}
  {{- end }}
  {{- if .Values.failover }}
  - {apiGroups: [""], resources: [nodes], verbs: [get, list, watch, patch]}
  - {apiGroups: [events.k8s.io], resources: [events], verbs: [create]}
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: {{ printf "%s-%s" .Release.Namespace .Release.Name | quote }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ printf "%s-%s" .Release.Namespace .Release.Name | quote }}}
subjects:
  - {kind: ServiceAccount, name: {{ .Release.Name | quote }}, namespace: {{ .Release.Namespace | quote }}}
{{- end }}
{{- if or $leases $policy }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  {{- include "dacapo.metadata" . | nindent 2 }}
rules:
  {{- if $policy }}
  - {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [dacapo-evictions], verbs: [get]}
  {{- end }}
  {{- if $leases }}
  - {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: {{ toJson $leases }}, verbs: [get, list, watch, update]}
  # RBAC cannot limit this by name.
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [create]}
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  {{- include "dacapo.metadata" . | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ .Release.Name | quote }}}
subjects:
  - {kind: ServiceAccount, name: {{ .Release.Name | quote }}, namespace: {{ .Release.Namespace | quote }}}
{{- end }}
{{- if .Values.failover }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: {{ printf "%s-%s" .Release.Namespace .Release.Name | quote }}
  namespace: kube-node-lease
rules:
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [get]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: {{ printf "%s-%s" .Release.Namespace .Release.Name | quote }}
  namespace: kube-node-lease
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ printf "%s-%s" .Release.Namespace .Release.Name | quote }}}
subjects:
  - {kind: ServiceAccount, name: {{ .Release.Name | quote }}, namespace: {{ .Release.Namespace | quote }}}
{{- end }}
