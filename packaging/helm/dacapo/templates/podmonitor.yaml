{{- if and (.Values.podMonitor).enabled (.Capabilities.APIVersions.Has "monitoring.coreos.com/v1") -}}
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  {{- include "dacapo.metadata" . | nindent 2 }}
    {{- with .Values.podMonitor.labels }}{{ include "dacapo.strings" . | nindent 4 }}{{ end }}
spec:
  selector:
    matchLabels:
      {{- include "dacapo.labels" . | nindent 6 }}
  podMetricsEndpoints:
    - port: metrics
      # Or the agent's own pod and namespace would replace those of the pods that it reports on.
      honorLabels: true
      relabelings:
        - {sourceLabels: [__meta_kubernetes_pod_node_name], targetLabel: node}
{{- end }}
