---
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: "dacapo"
  namespace: "kube-system"
  labels:
    app.kubernetes.io/name: dacapo
    app.kubernetes.io/instance: "dacapo"
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: dacapo
      app.kubernetes.io/instance: "dacapo"
  podMetricsEndpoints:
    - port: metrics
      # Or the agent's own pod and namespace would replace those of the pods that it reports on.
      honorLabels: true
      relabelings:
        - {sourceLabels: [__meta_kubernetes_pod_node_name], targetLabel: node}
