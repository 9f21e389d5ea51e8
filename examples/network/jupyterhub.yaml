# JupyterHub on a real node, whose users' servers are Slurm jobs. All listen on port 8888, also on one compute node.
# It is a trial set-up that takes any name with one shared password. Choose that first:
#   kubectl create secret generic hub --from-literal=password=... --from-literal=proxy-token="$(openssl rand -hex 32)"
#   kubectl apply -f jupyterhub.yaml
#   kubectl port-forward service/hub 8000
apiVersion: v1
kind: ServiceAccount
metadata:
  name: hub
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: hub
rules:
  - { apiGroups: [""], resources: [pods], verbs: [get, list, watch, create, delete] }
  - { apiGroups: [""], resources: [events], verbs: [get, list, watch] }
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: hub
roleRef: { apiGroup: rbac.authorization.k8s.io, kind: Role, name: hub }
subjects:
  - { kind: ServiceAccount, name: hub }
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: hub
data:
  jupyterhub_config.py: |
    import os

    c.JupyterHub.authenticator_class = 'dummy'
    c.DummyAuthenticator.password = os.environ['PASSWORD']
    c.JupyterHub.hub_bind_url = 'http://0.0.0.0:8081'
    c.JupyterHub.hub_connect_url = 'http://hub:8081'
    c.ConfigurableHTTPProxy.should_start = False

    c.JupyterHub.spawner_class = 'kubespawner.KubeSpawner'
    c.KubeSpawner.image = 'quay.io/jupyter/base-notebook:hub-5.2.1'
    c.KubeSpawner.cmd = ['jupyterhub-singleuser']
    c.KubeSpawner.uid = 1000
    c.KubeSpawner.mem_guarantee = '1G'
    c.KubeSpawner.extra_annotations = {'podferry/network': 'cluster'}
    c.KubeSpawner.node_selector = {'type': 'virtual-kubelet'}
    c.KubeSpawner.tolerations = [
        {'key': 'virtual-kubelet.io/provider', 'operator': 'Exists'},
        {'key': 'virtual-node.interlink/no-schedule', 'operator': 'Exists'},
    ]
    # A job may wait in Slurm's queue.
    c.KubeSpawner.start_timeout = 1800
    c.KubeSpawner.http_timeout = 120
---
apiVersion: v1
kind: Service
metadata:
  name: hub
spec:
  selector: { app: hub }
  ports:
    - { name: users, port: 8000 }
    - { name: servers, port: 8081 }
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: hub
spec:
  selector:
    matchLabels: { app: hub }
  template:
    metadata:
      labels: { app: hub }
    spec:
      serviceAccountName: hub
      containers:
        - name: proxy
          image: quay.io/jupyterhub/configurable-http-proxy:4.6.3
          command: [configurable-http-proxy, --port=8000, --api-ip=127.0.0.1, --api-port=8001]
          env:
            - &token
              name: CONFIGPROXY_AUTH_TOKEN
              valueFrom: { secretKeyRef: { name: hub, key: proxy-token } }
        - name: hub
          image: quay.io/jupyterhub/k8s-hub:4.1.0
          command: [jupyterhub, --config, /etc/hub/jupyterhub_config.py]
          workingDir: /tmp
          readinessProbe:
            tcpSocket: { port: 8081 }
            periodSeconds: 2
          env:
            - *token
            - name: PASSWORD
              valueFrom: { secretKeyRef: { name: hub, key: password } }
          volumeMounts:
            - { name: config, mountPath: /etc/hub }
      volumes:
        - name: config
          configMap: { name: hub }
