# A worker that exits 0 after each batch, on any stock cluster, with no CrashLoopBackOff.
# This is what `dacapo inject --listen :9757` makes of a plain Deployment: see docs/clean-loop.md.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: worker
spec:
  selector:
    matchLabels:
      app: worker
  template:
    metadata:
      labels:
        app: worker
    spec:
      containers:
        - name: worker
          image: "busybox:1.37"
          command:
            - /.dacapo/dacapo
            - run
            - --backoff-limit
            - "0"
            - --listen
            - ":9757"
            - "--"
            - sh
            - -c
            - echo one batch
          volumeMounts:
            - mountPath: /.dacapo
              name: dacapo
              readOnly: true
          ports:
            - containerPort: 9757
              name: dacapo
      initContainers:
        - name: dacapo-install
          image: "dacapo:0.2.0"
          command:
            - dacapo
            - install
            - --run-only
            - /.dacapo/
          securityContext:
            allowPrivilegeEscalation: false
            capabilities:
              drop:
                - ALL
            readOnlyRootFilesystem: true
            runAsNonRoot: true
            seccompProfile:
              type: RuntimeDefault
          volumeMounts:
            - mountPath: /.dacapo
              name: dacapo
      volumes:
        - emptyDir: {}
          name: dacapo
      terminationGracePeriodSeconds: 40
