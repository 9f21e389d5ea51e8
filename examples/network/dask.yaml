# A Dask scheduler on a real node, behind a Service, and two workers as Slurm jobs.
# The Job adds up squares on the workers: kubectl logs job/dask-client
apiVersion: v1
kind: Service
metadata:
  name: dask-scheduler
spec:
  selector: { app: dask-scheduler }
  ports:
    - port: 8786
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: dask-scheduler
spec:
  selector:
    matchLabels: { app: dask-scheduler }
  template:
    metadata:
      labels: { app: dask-scheduler }
    spec:
      enableServiceLinks: false
      containers:
        - name: main
          image: ghcr.io/dask/dask:2025.1.0
          command: [dask, scheduler, --no-dashboard]
          readinessProbe:
            tcpSocket: { port: 8786 }
            periodSeconds: 2
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: dask-worker
spec:
  replicas: 2
  selector:
    matchLabels: { app: dask-worker }
  template:
    metadata:
      labels: { app: dask-worker }
      annotations:
        podferry/network: cluster
    spec:
      # Dask would take the Service's variables for settings of its own.
      enableServiceLinks: false
      nodeSelector:
        type: virtual-kubelet
      tolerations:
        - { key: virtual-kubelet.io/provider, operator: Exists }
        - { key: virtual-node.interlink/no-schedule, operator: Exists }
      containers:
        - name: main
          image: ghcr.io/dask/dask:2025.1.0
          command: [dask, worker, "tcp://dask-scheduler:8786", --nthreads=1, --memory-limit=1GiB, --no-dashboard]
          resources:
            requests: { cpu: "1", memory: 1Gi }
---
apiVersion: batch/v1
kind: Job
metadata:
  name: dask-client
spec:
  template:
    spec:
      restartPolicy: OnFailure
      enableServiceLinks: false
      containers:
        - name: main
          image: ghcr.io/dask/dask:2025.1.0
          command:
            - python
            - -c
            - |
              from distributed import Client
              client = Client('tcp://dask-scheduler:8786', timeout=600)
              client.wait_for_workers(2)
              first, second = client.nthreads()
              # The second worker has to fetch these from the first.
              squares = client.map(lambda n: n * n, range(100), workers=[first])
              print(client.submit(sum, squares, workers=[second]).result())
