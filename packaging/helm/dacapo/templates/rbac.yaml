{{- $policy := include "dacapo.policy" . -}}
{{- $evicts := and $policy (not .Values.eviction.dryRun) -}}
{{- $leases := include "dacapo.leases" . | fromJsonArray -}}
{{- $clusterName := include "dacapo.clusterName" . | quote -}}
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "dacapo.metadata" . | nindent 2 }}
{{- if or .Values.watchPods $policy .Values.failover }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ $clusterName }}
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
  {{- if contains "nodeSelector" $policy }}
  - {apiGroups: [""], resources: [nodes], verbs: [get]}
  {{- end }}
  {{- if contains "nodeFit" $policy }}
  - {apiGroups: [""], resources: [nodes], verbs: [list]}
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
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: {{ $clusterName }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ $clusterName }}}
subjects:
  {{- include "dacapo.subjects" . | nindent 2 }}
{{- end }}
{{- if or $leases $policy }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  {{- include "dacapo.metadata" . | nindent 2 }}
rules:
  {{- if $policy }}
  - {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [dacapo-evictions], verbs: [get{{ if $evicts }}, update{{ end }}]}
  {{- end }}
  {{- with .Values.singletonLeases }}
  - {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: {{ toJson . }}, verbs: [get, list, watch, update]}
  {{- end }}
  {{- if $leases }}
  # RBAC cannot limit this by name, so the admission policy does.
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [create]}
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  {{- include "dacapo.metadata" . | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ .Release.Name | quote }}}
subjects:
  {{- include "dacapo.subjects" . | nindent 2 }}
{{- end }}
{{- if .Values.failover }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: {{ $clusterName }}
  namespace: kube-node-lease
rules:
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [get]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: {{ $clusterName }}
  namespace: kube-node-lease
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ $clusterName }}}
subjects:
  {{- include "dacapo.subjects" . | nindent 2 }}
---
# A Node has no namespace, so Events about it go in this one.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: {{ $clusterName }}
  namespace: default
rules:
  - {apiGroups: [events.k8s.io], resources: [events], verbs: [create]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: {{ $clusterName }}
  namespace: default
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ $clusterName }}}
subjects:
  {{- include "dacapo.subjects" . | nindent 2 }}
{{- end }}
