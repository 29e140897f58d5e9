{{- if ne (empty (.Values.apiServer).host) (empty (.Values.apiServer).port) }}
{{- fail "cannot use apiServer: give both its host and its port" }}
{{- end }}
{{- $isOnLoopback := eq (toString .Values.listenAddress) "127.0.0.1" }}
{{- if and $isOnLoopback (or (not .Values.hostNetwork) (.Values.podMonitor).enabled) }}
{{- fail "cannot listen on 127.0.0.1: only the host reaches it; set hostNetwork=true and podMonitor.enabled=false" }}
{{- end -}}
apiVersion: apps/v1
kind: DaemonSet
metadata:
  {{- include "dacapo.metadata" . | nindent 2 }}
spec:
  selector:
    matchLabels:
      {{- include "dacapo.labels" . | nindent 6 }}
  {{- with .Values.updateStrategy }}
  updateStrategy: {{ eq (toString .type) "OnDelete" | ternary (pick . "type") . | toJson }}
  {{- end }}
  template:
    metadata:
      labels:
        {{- include "dacapo.labels" . | nindent 8 }}
        {{- with .Values.podLabels }}{{ include "dacapo.strings" . | nindent 8 }}{{ end }}
      annotations:
        checksum/config: {{ include (print .Template.BasePath "/config.yaml") . | sha256sum }}
        {{- with .Values.podAnnotations }}{{ include "dacapo.strings" . | nindent 8 }}{{ end }}
    spec:
      serviceAccountName: {{ .Release.Name | quote }}
      terminationGracePeriodSeconds: {{ add .Values.stopGraceSeconds 30 }}
      {{- with .Values.priorityClassName }}
      priorityClassName: {{ . | quote }}
      {{- end }}
      nodeSelector: {{ toJson .Values.nodeSelector }}
      {{- with .Values.affinity }}
      affinity: {{ toJson . }}
      {{- end }}
      tolerations: {{ include "dacapo.tolerations" . }}
      {{- if .Values.hostNetwork }}
      hostNetwork: true
      {{- end }}
      {{- /* The cluster's DNS is on the pod network, which an agent on the host's must do without. */}}
      dnsPolicy: {{ .Values.dnsPolicy | default (empty .Values.hostNetwork | ternary "ClusterFirst" "Default") }}
      {{- with .Values.imagePullSecrets }}
      imagePullSecrets: {{ toJson . }}
      {{- end }}
      {{- with .Values.podSecurityContext }}
      securityContext: {{ toJson . }}
      {{- end }}
      containers:
        - name: dacapo
          image: {{ include "dacapo.image" . | quote }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          command: [dacapo, daemon, --config, /etc/dacapo/dacapo.toml]
          env:
            - {name: DACAPO_STATE_DIR, value: /var/lib/dacapo}
            - name: NODE_NAME
              valueFrom: {fieldRef: {fieldPath: spec.nodeName}}
            {{- if (.Values.apiServer).host }}
            # These take the place of the kubelet's, which name the Service's ClusterIP.
            - {name: KUBERNETES_SERVICE_HOST, value: {{ .Values.apiServer.host | quote }}}
            - {name: KUBERNETES_SERVICE_PORT, value: {{ .Values.apiServer.port | quote }}}
            {{- end }}
            {{- with .Values.extraEnv }}{{ toYaml . | nindent 12 }}{{ end }}
          ports:
            - {name: metrics, containerPort: {{ .Values.port }}}
          readinessProbe:
            httpGet: {path: /readyz, port: metrics{{ if $isOnLoopback }}, host: 127.0.0.1{{ end }}}
          livenessProbe:
            # Longer than the keeper takes to replace a controller that hangs.
            httpGet: {path: /healthz, port: metrics{{ if $isOnLoopback }}, host: 127.0.0.1{{ end }}}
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
            {{- with .Values.extraVolumeMounts }}{{ toYaml . | nindent 12 }}{{ end }}
      volumes:
        - name: config
          configMap: {name: {{ .Release.Name | quote }}}
        - name: state
          hostPath: {path: {{ .Values.stateDir | quote }}, type: DirectoryOrCreate}
        - name: tmp
          emptyDir: {}
        {{- with .Values.extraVolumes }}{{ toYaml . | nindent 8 }}{{ end }}
