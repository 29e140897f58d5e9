apiVersion: apps/v1
kind: DaemonSet
metadata:
  {{- include "dacapo.metadata" . | nindent 2 }}
spec:
  selector:
    matchLabels:
      {{- include "dacapo.labels" . | nindent 6 }}
  updateStrategy:
    # Two agents cannot share a node's state.
    rollingUpdate: {maxSurge: 0, maxUnavailable: 1}
  template:
    metadata:
      labels:
        {{- include "dacapo.labels" . | nindent 8 }}
      annotations:
        checksum/config: {{ include (print .Template.BasePath "/config.yaml") . | sha256sum }}
    spec:
      serviceAccountName: {{ .Release.Name | quote }}
      terminationGracePeriodSeconds: {{ add .Values.stopGraceSeconds 30 }}
      {{- with .Values.priorityClassName }}
      priorityClassName: {{ . | quote }}
      {{- end }}
      nodeSelector: {{ toJson .Values.nodeSelector }}
      # This includes out-of-service, which the agent must outlast in order to remove it.
      tolerations:
        - operator: Exists
      containers:
        - name: dacapo
          image: {{ printf "%s:%s" .Values.image.repository (.Values.image.tag | default .Chart.AppVersion | toString) | quote }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          command: [dacapo, daemon, --config, /etc/dacapo/dacapo.toml]
          env:
            - {name: DACAPO_STATE_DIR, value: /var/lib/dacapo}
            - name: NODE_NAME
              valueFrom: {fieldRef: {fieldPath: spec.nodeName}}
          ports:
            - {name: metrics, containerPort: {{ .Values.port }}}
          readinessProbe:
            httpGet: {path: /readyz, port: metrics}
          livenessProbe:
            # Longer than the keeper takes to replace a controller that hangs.
            httpGet: {path: /healthz, port: metrics}
            timeoutSeconds: 5
            failureThreshold: 6
          resources: {{ toJson .Values.resources }}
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
          configMap: {name: {{ .Release.Name | quote }}}
        - name: state
          hostPath: {path: {{ .Values.stateDir | quote }}, type: DirectoryOrCreate}
        - name: tmp
          emptyDir: {}
