{{- $node := .Values.config.node -}}
apiVersion: apps/v1
kind: Deployment
metadata: {{- include "podferry.metadata" . | nindent 2 }}
spec:
  # One process acts for the Node, and any other stands by. Pods keep running while they are replaced.
  replicas: {{ .Values.replicas }}
  strategy:
    type: Recreate
  selector:
    matchLabels: {{- include "podferry.selector" . | nindent 6 }}
  template:
    metadata:
      labels: {{- merge (include "podferry.labels" . | fromYaml) .Values.podLabels | toYaml | nindent 8 }}
      annotations:
        checksum/config: {{ include "podferry.config" . | sha256sum | quote }}
        {{- with .Values.podAnnotations }}{{ toYaml . | nindent 8 }}{{ end }}
    spec:
      serviceAccountName: {{ .Release.Name | quote }}
      enableServiceLinks: false
      # Whatever it tolerates, this pod never lands on a virtual node, its own least of all.
      affinity: {{- include "podferry.affinity" . | nindent 8 }}
      {{- range $key, $value := pick .Values "imagePullSecrets" "nodeSelector" "tolerations" "topologySpreadConstraints" "priorityClassName" }}
      {{- if $value }}{{ dict $key $value | toYaml | nindent 6 }}{{ end }}
      {{- end }}
      securityContext: {{- toYaml .Values.podSecurityContext | nindent 8 }}
      containers:
        - name: node
          image: {{ include "podferry.image" . | quote }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          args: [node, --config, /etc/podferry/config/podferry.yaml]
          env:
            - name: POD_IP
              valueFrom: {fieldRef: {fieldPath: status.podIP}}
            {{- with .Values.env }}{{ toYaml . | nindent 12 }}{{ end }}
          ports:
            - {name: kubelet, containerPort: {{ $node.server.port }}}
            - {name: health, containerPort: {{ $node.server.healthPort }}}
          startupProbe:
            httpGet: {path: /livez, port: health}
            periodSeconds: 2
            failureThreshold: 60
          livenessProbe:
            httpGet: {path: /livez, port: health}
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet: {path: /readyz, port: health}
            timeoutSeconds: 5
          terminationMessagePolicy: FallbackToLogsOnError
          resources: {{- toYaml .Values.resources | nindent 12 }}
          securityContext: {{- toYaml .Values.securityContext | nindent 12 }}
          volumeMounts:
            - {name: config, mountPath: /etc/podferry/config, readOnly: true}
            {{- if include "podferry.secretName" . }}
            - {name: secret, mountPath: /etc/podferry/secret, readOnly: true}
            {{- end }}
            {{- with .Values.volumeMounts }}{{ toYaml . | nindent 12 }}{{ end }}
      volumes:
        - name: config
          {{- if eq (include "podferry.configKind" .) "Secret" }}
          secret: {secretName: {{ print .Release.Name "-config" | quote }}, defaultMode: 0440}
          {{- else }}
          configMap: {name: {{ .Release.Name | quote }}}
          {{- end }}
        {{- with include "podferry.secretName" . }}
        - name: secret
          secret: {secretName: {{ . | quote }}, defaultMode: 0440}
        {{- end }}
        {{- with .Values.volumes }}{{ toYaml . | nindent 8 }}{{ end }}
