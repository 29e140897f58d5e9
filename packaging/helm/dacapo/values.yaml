image:
  # Build it with packaging/oci/build.sh, and push it where your nodes can pull it.
  repository: dacapo
  # The chart's appVersion, if empty.
  tag: ""
  pullPolicy: IfNotPresent

# Each feature adds only the permissions that it needs.
watchPods: true

eviction:
  # A DeschedulerPolicy, as a table or as text: --set-file eviction.policy=policy.yaml
  policy: ""
  dryRun: true
  countClean: false
  interval: 1m

failover: false

# The names of the Leases that singletons in `config` use.
singletonLeases: []

# More TOML, such as [process.NAME] tables.
config: ""

# The pod's own termination grace is this and 30 s more. Raise it if processes stop one after another.
stopGraceSeconds: 30

# On the host.
stateDir: /var/lib/dacapo-agent
port: 9757

podMonitor:
  # It is made only where the Prometheus operator's CRD is installed.
  enabled: true
  labels: {}

resources:
  requests: {cpu: 10m, memory: 32Mi}
priorityClassName: ""
nodeSelector:
  kubernetes.io/os: linux
