---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: "dacapo"
  namespace: "kube-system"
  labels:
    app.kubernetes.io/name: dacapo
    app.kubernetes.io/instance: "dacapo"
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: "dacapo"
  namespace: "kube-system"
  labels:
    app.kubernetes.io/name: dacapo
    app.kubernetes.io/instance: "dacapo"
data:
  dacapo.toml: |
    include = ["more.toml"]
    [daemon]
    listen = ":9757"
    [defaults]
    stop.grace = 30
    [kubernetes]
    namespace = "kube-system"
    watch_pods = true
    failover = false
  more.toml: ""
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: "kube-system-dacapo"
rules:
  - {apiGroups: [""], resources: [pods], verbs: [list, watch]}
  - {apiGroups: [""], resources: [events], verbs: [list, watch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: "kube-system-dacapo"
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: "kube-system-dacapo"}
subjects:
  - {kind: ServiceAccount, name: "dacapo", namespace: "kube-system"}
---
apiVersion: apps/v1
kind: DaemonSet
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
  updateStrategy: {"rollingUpdate":{"maxSurge":0,"maxUnavailable":1},"type":"RollingUpdate"}
  template:
    metadata:
      labels:
        app.kubernetes.io/name: dacapo
        app.kubernetes.io/instance: "dacapo"
      annotations:
        checksum/config: baf7455a78a26e3de48d86b612951b7263508646cc0e10ede158c743b30bd877
    spec:
      serviceAccountName: "dacapo"
      terminationGracePeriodSeconds: 60
      nodeSelector: {"kubernetes.io/os":"linux"}
      tolerations: [{"operator":"Exists"}]
      dnsPolicy: ClusterFirst
      containers:
        - name: dacapo
          image: "dacapo:0.2.0"
          imagePullPolicy: IfNotPresent
          command: [dacapo, daemon, --config, /etc/dacapo/dacapo.toml]
          env:
            - {name: DACAPO_STATE_DIR, value: /var/lib/dacapo}
            - name: NODE_NAME
              valueFrom: {fieldRef: {fieldPath: spec.nodeName}}
          ports:
            - {name: metrics, containerPort: 9757}
          readinessProbe:
            httpGet: {path: /readyz, port: metrics}
          livenessProbe:
            # Longer than the keeper takes to replace a controller that hangs.
            httpGet: {path: /healthz, port: metrics}
            timeoutSeconds: 5
            failureThreshold: 6
          resources: {"requests":{"cpu":"10m","memory":"32Mi"}}
          securityContext:
            # The kubelet makes the state directory for root.
            runAsUser: 0
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
            seccompProfile: {type: RuntimeDefault}
          volumeMounts:
            - {name: config, mountPath: /etc/dacapo, readOnly: true}
            - {name: state, mountPath: /var/lib/dacapo}
            - {name: tmp, mountPath: /tmp}
      volumes:
        - name: config
          configMap: {name: "dacapo"}
        - name: state
          hostPath: {path: "/var/lib/dacapo-agent", type: DirectoryOrCreate}
        - name: tmp
          emptyDir: {}
