---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: kube-system-dacapo-nodes
  labels:
    app.kubernetes.io/name: dacapo
    app.kubernetes.io/instance: "dacapo"
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], resources: [nodes], operations: [UPDATE]}
  matchConditions:
    - name: is-an-agent
      expression: "request.userInfo.username == 'system:serviceaccount:kube-system:dacapo'"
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
    - name: oldTaintsOfOthers
      expression: >-
        variables.oldTaints.filter(taint, !(
          taint.key == 'node.kubernetes.io/out-of-service' && has(taint.timeAdded)
          && string(taint.timeAdded) == variables.oldAnnotations[?'dacapo/tainted-at'].orValue('')))
    - name: newTaintsOfOthers
      expression: >-
        variables.newTaints.filter(taint, !(
          taint.key == 'node.kubernetes.io/out-of-service' && has(taint.timeAdded)
          && string(taint.timeAdded) == variables.newAnnotations[?'dacapo/tainted-at'].orValue('')))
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
  name: kube-system-dacapo-nodes
  labels:
    app.kubernetes.io/name: dacapo
    app.kubernetes.io/instance: "dacapo"
spec:
  policyName: kube-system-dacapo-nodes
  validationActions: [Deny]
