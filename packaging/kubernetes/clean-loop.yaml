# A worker that exits 0 after each batch, on any stock cluster, with no CrashLoopBackOff.
# A real crash still ends the container, so the kubelet counts it and backs off as usual.
# Only TMPDIR and the process tree are fresh for each batch: the container's files stay.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: worker
spec:
  selector:
    matchLabels: {app: worker}
  template:
    metadata:
      labels: {app: worker}
    spec:
      # Longer than dacapo's own stop.grace of 30 s.
      terminationGracePeriodSeconds: 40
      initContainers:
        - name: install
          image: dacapo:0.2.0
          command: [dacapo, install, /tools/]
          volumeMounts:
            - {name: tools, mountPath: /tools}
      containers:
        - name: worker
          image: busybox:1.37
          command: [/tools/dacapo, run, --backoff-limit, "0", --listen, ":9757", --]
          args: [sh, -c, "echo one batch"]
          ports:
            - {name: metrics, containerPort: 9757}
          volumeMounts:
            - {name: tools, mountPath: /tools, readOnly: true}
      volumes:
        - name: tools
          emptyDir: {}
