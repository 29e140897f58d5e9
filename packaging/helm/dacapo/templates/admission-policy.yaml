{{- $isEnabled := .Values.admissionPolicy | default dict | dig "enabled" true -}}
{{- /* This goes by the version, because `helm template` knows of no API that it is not told about. */ -}}
{{- if and $isEnabled (semverCompare ">=1.30.0-0" .Capabilities.KubeVersion.Version) -}}
{{- $name := include "dacapo.clusterName" . -}}
{{- $isAgent := printf "request.userInfo.username == 'system:serviceaccount:%s:%s'" .Release.Namespace .Release.Name -}}
{{- $leases := include "dacapo.leases" . -}}
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: {{ $name }}-nodes
  labels:
    {{- include "dacapo.labels" . | nindent 4 }}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], resources: [nodes], operations: [UPDATE]}
  matchConditions:
    - name: is-an-agent
      expression: {{ $isAgent | quote }}
  variables:
    # Fields are walked as maps, so that those of a newer Kubernetes are held too.
    - {name: oldMetadata, expression: "dyn(oldObject.metadata)"}
    - {name: newMetadata, expression: "dyn(object.metadata)"}
    - {name: oldSpec, expression: "dyn(oldObject.spec)"}
    - {name: newSpec, expression: "dyn(object.spec)"}
    - {name: oldLabels, expression: "oldObject.metadata.?labels.orValue({})"}
    - {name: newLabels, expression: "object.metadata.?labels.orValue({})"}
    - {name: oldAnnotations, expression: "oldObject.metadata.?annotations.orValue({})"}
    - {name: newAnnotations, expression: "object.metadata.?annotations.orValue({})"}
    - {name: oldTaints, expression: "oldObject.spec.?taints.orValue([])"}
    - {name: newTaints, expression: "object.spec.?taints.orValue([])"}
    # A taint is dacapo's if the annotation has its time. Each side goes by its own annotation, so an agent cannot
    # first claim somebody else's taint and then remove it.
    {{- range list "old" "new" }}
    - name: {{ . }}TaintsOfOthers
      expression: >-
        variables.{{ . }}Taints.filter(taint, !(
          taint.key == 'node.kubernetes.io/out-of-service' && has(taint.timeAdded)
          && string(taint.timeAdded) == variables.{{ . }}Annotations[?'dacapo/tainted-at'].orValue('')))
    {{- end }}
  validations:
    - message: dacapo's agents may change no label but dacapo/shutdown
      reason: Forbidden
      expression: >-
        [variables.oldLabels, variables.newLabels].all(labels, labels.all(key,
          key == 'dacapo/shutdown' || variables.oldLabels[?key] == variables.newLabels[?key]))
    - message: dacapo's agents may change no annotation but those that begin with dacapo/
      reason: Forbidden
      expression: >-
        [variables.oldAnnotations, variables.newAnnotations].all(annotations, annotations.all(key,
          key.startsWith('dacapo/') || variables.oldAnnotations[?key] == variables.newAnnotations[?key]))
    - message: dacapo's agents may change no metadata but their label and annotations
      reason: Forbidden
      # The API server changes managedFields at each write.
      expression: >-
        [variables.oldMetadata, variables.newMetadata].all(metadata, metadata.all(key,
          key in ['labels', 'annotations', 'managedFields'] || variables.oldMetadata[?key] == variables.newMetadata[?key]))
    - message: dacapo's agents may change nothing in the spec but their taint
      reason: Forbidden
      expression: >-
        [variables.oldSpec, variables.newSpec].all(spec, spec.all(key,
          key == 'taints' || variables.oldSpec[?key] == variables.newSpec[?key]))
    - message: dacapo's agents may change no taint but the out-of-service taint whose time is in dacapo/tainted-at
      reason: Forbidden
      expression: >-
        variables.oldTaintsOfOthers == variables.newTaintsOfOthers
        && variables.newTaints.all(taint,
          taint in variables.oldTaints || taint.?value.orValue('') == 'nodeshutdown' && taint.effect == 'NoExecute')
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: {{ $name }}-nodes
  labels:
    {{- include "dacapo.labels" . | nindent 4 }}
spec:
  policyName: {{ $name }}-nodes
  validationActions: [Deny]
{{- if fromJsonArray $leases }}
---
# RBAC holds every other request about Leases to their names, and so a renewal never waits for this.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: {{ $name }}-leases
  labels:
    {{- include "dacapo.labels" . | nindent 4 }}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - {apiGroups: [coordination.k8s.io], apiVersions: [v1], resources: [leases], operations: [CREATE]}
  matchConditions:
    - name: is-an-agent
      expression: {{ $isAgent | quote }}
  validations:
    - message: dacapo's agents may create no Lease but their own; a singleton's must be in the chart's singletonLeases
      reason: Forbidden
      expression: {{ printf "object.metadata.name in %s" $leases | quote }}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: {{ $name }}-leases
  labels:
    {{- include "dacapo.labels" . | nindent 4 }}
spec:
  policyName: {{ $name }}-leases
  validationActions: [Deny]
{{- end }}
{{- end }}
