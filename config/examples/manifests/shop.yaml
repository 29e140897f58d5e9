# A worker that does one batch and exits 0, and a nightly job with its retries capped.
apiVersion: v1
kind: ConfigMap
metadata:
  name: shop
data:
  QUEUE: orders
  greeting.txt: |
    Grüße from a volume
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: worker
spec:
  replicas: 2
  template:
    spec:
      containers:
        - name: app
          image: busybox:1.37
          command: [sh, -c, "cat /etc/shop/greeting.txt; echo one batch of $(QUEUE)"]
          env:
            - name: QUEUE
              valueFrom:
                configMapKeyRef: {name: shop, key: QUEUE}
          volumeMounts:
            - {name: settings, mountPath: /etc/shop}
      volumes:
        - name: settings
          configMap: {name: shop, defaultMode: 0444}
---
apiVersion: batch/v1
kind: CronJob
metadata:
  name: report
spec:
  schedule: "30 2 * * *"
  timeZone: UTC
  concurrencyPolicy: Forbid
  jobTemplate:
    spec:
      backoffLimit: 6
      template:
        spec:
          restartPolicy: Never
          containers:
            - name: app
              image: busybox:1.37
              command: [echo, reporting]
