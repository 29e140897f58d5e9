# nginx, two replicas of an API, and Redis on a claim. It needs a network for each pod:
#
#   dacapo daemon --network private --config three-tier.yaml
#   curl http://127.0.0.1:30080/
apiVersion: v1
kind: ConfigMap
metadata:
  name: web
data:
  default.conf: |
    server {
        listen 80;
        location / {
            proxy_pass http://api:8000;
        }
    }
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: web
spec:
  selector:
    matchLabels: {app: web}
  template:
    metadata:
      labels: {app: web}
    spec:
      containers:
        - name: nginx
          image: nginx:1.27-alpine
          ports:
            - {name: http, containerPort: 80}
          readinessProbe:
            tcpSocket: {port: http}
            periodSeconds: 1
          volumeMounts:
            - {name: config, mountPath: /etc/nginx/conf.d, readOnly: true}
      volumes:
        - name: config
          configMap: {name: web}
---
apiVersion: v1
kind: Service
metadata:
  name: web
spec:
  type: NodePort
  selector: {app: web}
  ports:
    - {port: 80, targetPort: http, nodePort: 30080}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: api
data:
  server.py: |
    import json, os, select, signal, socket
    from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

    def count_visit():
        with socket.create_connection(("redis", 6379), timeout=5) as redis:
            redis.sendall(b"*2\r\n$4\r\nINCR\r\n$6\r\nvisits\r\n")
            reply = redis.makefile("rb").readline()
        if not reply.startswith(b":"):
            raise OSError(f"Redis said {reply!r}")
        return int(reply[1:])

    class Handler(BaseHTTPRequestHandler):
        timeout = 10

        def do_GET(self):
            status, answer = 200, {"pod": os.environ["POD_NAME"], "version": os.environ["VERSION"]}
            if self.path != "/healthz":
                try:
                    answer["visits"] = count_visit()
                except OSError as error:
                    status, answer["error"] = 503, str(error)
            body = json.dumps(answer).encode() + b"\n"
            self.send_response(status)
            self.send_header("Content-Type", "application/json")
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

    class Server(ThreadingHTTPServer):
        request_queue_size = 128
        # This makes server_close wait for the requests that are under way.
        daemon_threads = False

    stop, tell_to_stop = os.pipe()
    signal.signal(signal.SIGTERM, lambda *_: os.write(tell_to_stop, b"."))
    server = Server(("", 8000), Handler)
    # After SIGTERM, it still takes the connections that are waiting.
    while server in select.select([server, stop], [], [])[0]:
        server.handle_request()
    server.server_close()
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: api
spec:
  replicas: 2
  selector:
    matchLabels: {app: api}
  template:
    metadata:
      labels: {app: api}
    spec:
      containers:
        - name: server
          image: python:3.13-alpine
          command: [python3, /app/server.py]
          env:
            - {name: VERSION, value: "1"}
            - name: POD_NAME
              valueFrom:
                fieldRef: {fieldPath: metadata.name}
          ports:
            - {name: http, containerPort: 8000}
          readinessProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 1
          volumeMounts:
            - {name: code, mountPath: /app, readOnly: true}
      volumes:
        - name: code
          configMap: {name: api}
---
apiVersion: v1
kind: Service
metadata:
  name: api
spec:
  selector: {app: api}
  ports:
    - {port: 8000, targetPort: http}
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: redis-data
spec:
  accessModes: [ReadWriteOnce]
  resources:
    requests: {storage: 1Gi}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: redis
spec:
  # Two servers must never write to the claim at once.
  strategy: {type: Recreate}
  selector:
    matchLabels: {app: redis}
  template:
    metadata:
      labels: {app: redis}
    spec:
      containers:
        - name: redis
          image: redis:7.4-alpine
          args: [redis-server, --appendonly, "yes", --dir, /data, --protected-mode, "no"]
          ports:
            - {name: redis, containerPort: 6379}
          readinessProbe:
            tcpSocket: {port: redis}
            periodSeconds: 1
          volumeMounts:
            - {name: data, mountPath: /data}
      volumes:
        - name: data
          persistentVolumeClaim: {claimName: redis-data}
---
apiVersion: v1
kind: Service
metadata:
  name: redis
spec:
  selector: {app: redis}
  ports:
    - {port: 6379, targetPort: redis}
