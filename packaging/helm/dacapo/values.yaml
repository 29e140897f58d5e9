# docs/chart.md explains each value. One that is not here is refused.

image:
  # Build it with packaging/oci/build.sh, and push it where your nodes can pull it.
  repository: dacapo
  # The chart's appVersion, if empty.
  tag: ""
  # sha256:..., which takes the place of the tag.
  digest: ""
  pullPolicy: IfNotPresent
# Such as [{name: registry}].
imagePullSecrets: []

# Each feature adds only the permissions that it needs.
watchPods: true
# Fewer series for each pod.
compactMetrics: false

eviction:
  # A DeschedulerPolicy, as a table or as text: --set-file eviction.policy=policy.yaml
  policy: null
  dryRun: true
  countClean: false
  interval: 1m
  # The safeguard for one owner's pods. If empty, these are the agent's own 5m, 5 and 1d.
  owner:
    wait: ""
    limit: ""
    resetAfter: ""

failover: false

# The names of the Leases that singletons in `config` use.
singletonLeases: []

# More TOML, such as [process.NAME] tables.
config: ""

admissionPolicy:
  # It holds the agents to dacapo's own marks on Nodes and to its own Leases. It is made from Kubernetes 1.30 on.
  enabled: true

# This lets an agent start and evict on a node whose pod network is broken, and opens `port` on each host.
hostNetwork: false
# If empty: Default, which is the node's resolver, with hostNetwork, and otherwise ClusterFirst.
dnsPolicy: ""
# The API server's own address, which needs no kube-proxy. Give both or neither.
apiServer:
  host: ""
  port: ""

# The pod's own termination grace is this and 30 s more. Raise it if processes stop one after another.
stopGraceSeconds: 30

# On the host.
stateDir: /var/lib/dacapo-agent
port: 9757
# If empty, every IPv4 address. "::" is for IPv6. With hostNetwork, 127.0.0.1 keeps other hosts out, Prometheus too.
listenAddress: ""

podMonitor:
  # It is made only where the Prometheus operator's CRD is installed.
  enabled: true
  labels: {}

prometheusRule:
  # The alerts of docs/runbook.md. This needs the Prometheus operator's CRD.
  enabled: false
  labels: {}

updateStrategy:
  type: RollingUpdate
  rollingUpdate:
    # Two agents cannot share a node's state, so no other maxSurge is taken.
    maxSurge: 0
    maxUnavailable: 1

resources:
  requests: {cpu: 10m, memory: 32Mi}
priorityClassName: ""
nodeSelector:
  kubernetes.io/os: linux
affinity: {}
# A narrower list gains the tolerations that hostNetwork and failover need.
tolerations:
  - operator: Exists
podLabels: {}
podAnnotations: {}
podSecurityContext: {}
extraEnv: []
extraVolumes: []
extraVolumeMounts: []
