# Rendered from ../chart by `npm run refresh`. Edit a copy: see docs/deployment.md.
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: "podferry"
  namespace: "podferry"
  labels:
    app.kubernetes.io/instance: podferry
    app.kubernetes.io/name: podferry
data:
  podferry.yaml: |
    log:
      format: json
    node:
      name: podferry-1
      server:
        healthPort: 8080
        port: 10250
    provider:
      module: remote
      options:
        tokenFile: /etc/podferry/secret/token
        url: https://login.example.org:8443
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: "podferry"
  namespace: "podferry"
  labels:
    app.kubernetes.io/instance: podferry
    app.kubernetes.io/name: podferry
spec:
  # One process acts for the Node, and any other stands by. Pods keep running while they are replaced.
  replicas: 1
  strategy:
    type: Recreate
  selector:
    matchLabels:
      app.kubernetes.io/name: podferry
      app.kubernetes.io/instance: "podferry"
  template:
    metadata:
      labels:
        app.kubernetes.io/instance: podferry
        app.kubernetes.io/name: podferry
      annotations:
        checksum/config: "fa035d98e94b9c158e76fe23c03c0a8696adca02a2f239c587c08090209ed3d6"
    spec:
      serviceAccountName: "podferry"
      enableServiceLinks: false
      # Whatever it tolerates, this pod never lands on a virtual node, its own least of all.
      affinity:
        nodeAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            nodeSelectorTerms:
            - matchExpressions:
              - key: type
                operator: NotIn
                values:
                - virtual-kubelet
              matchFields:
              - key: metadata.name
                operator: NotIn
                values:
                - podferry-1
      securityContext:
        fsGroup: 1000
        runAsGroup: 1000
        runAsNonRoot: true
        runAsUser: 1000
        seccompProfile:
          type: RuntimeDefault
      containers:
        - name: node
          image: "localhost/podferry:0.2.0"
          imagePullPolicy: IfNotPresent
          args: [node, --config, /etc/podferry/config/podferry.yaml]
          env:
            - name: POD_IP
              valueFrom: {fieldRef: {fieldPath: status.podIP}}
          ports:
            - {name: kubelet, containerPort: 10250}
            - {name: health, containerPort: 8080}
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
          resources:
            limits:
              memory: 2Gi
            requests:
              cpu: 100m
              memory: 256Mi
          securityContext:
            allowPrivilegeEscalation: false
            capabilities:
              drop:
              - ALL
            readOnlyRootFilesystem: true
          volumeMounts:
            - {name: config, mountPath: /etc/podferry/config, readOnly: true}
            - {name: secret, mountPath: /etc/podferry/secret, readOnly: true}
      volumes:
        - name: config
          configMap: {name: "podferry"}
        - name: secret
          secret: {secretName: "podferry-executor", defaultMode: 0440}
