{{- $node := .Values.config.node -}}
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ .Release.Name | quote }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "podferry.labels" . | nindent 4 }}
spec:
  # One process acts for one Node. Pods keep running while it is replaced.
  replicas: 1
  strategy:
    type: Recreate
  selector:
    matchLabels: {{- include "podferry.labels" . | nindent 6 }}
  template:
    metadata:
      labels: {{- include "podferry.labels" . | nindent 8 }}
      annotations:
        checksum/config: {{ include "podferry.config" . | sha256sum | quote }}
        {{- with .Values.podAnnotations }}{{ toYaml . | nindent 8 }}{{ end }}
    spec:
      serviceAccountName: {{ .Release.Name | quote }}
      enableServiceLinks: false
      # Whatever it tolerates, this pod never lands on a virtual node, its own least of all.
      affinity:
        nodeAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            nodeSelectorTerms:
              - matchExpressions:
                  - {key: type, operator: NotIn, values: [virtual-kubelet]}
                matchFields:
                  - {key: metadata.name, operator: NotIn, values: [{{ $node.name | quote }}]}
      {{- range $key, $value := pick .Values "imagePullSecrets" "nodeSelector" "tolerations" "priorityClassName" }}
      {{- if $value }}{{ dict $key $value | toYaml | nindent 6 }}{{ end }}
      {{- end }}
      securityContext:
        runAsNonRoot: true
        runAsUser: 1000
        runAsGroup: 1000
        fsGroup: 1000
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: node
          image: {{ printf "%s:%s" .Values.image.repository (toString (.Values.image.tag | default .Chart.AppVersion)) | quote }}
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
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: config, mountPath: /etc/podferry/config, readOnly: true}
            {{- if include "podferry.secretName" . }}
            - {name: secret, mountPath: /etc/podferry/secret, readOnly: true}
            {{- end }}
            {{- with .Values.volumeMounts }}{{ toYaml . | nindent 12 }}{{ end }}
      volumes:
        - name: config
          configMap: {name: {{ .Release.Name | quote }}}
        {{- with include "podferry.secretName" . }}
        - name: secret
          secret: {secretName: {{ . | quote }}, defaultMode: 0440}
        {{- end }}
        {{- with .Values.volumes }}{{ toYaml . | nindent 8 }}{{ end }}
