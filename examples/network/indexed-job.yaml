# Three ranks, each a Slurm job of its own, that find rank 0 by its name.
apiVersion: v1
kind: Service
metadata:
  name: ranks
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector:
    job-name: train
---
apiVersion: batch/v1
kind: Job
metadata:
  name: train
spec:
  completions: 3
  parallelism: 3
  completionMode: Indexed
  backoffLimit: 0
  template:
    metadata:
      annotations:
        podferry/network: cluster
    spec:
      subdomain: ranks
      restartPolicy: Never
      nodeSelector:
        type: virtual-kubelet
      tolerations:
        - { key: virtual-kubelet.io/provider, operator: Exists }
        - { key: virtual-node.interlink/no-schedule, operator: Exists }
      containers:
        - name: main
          image: busybox:1.36
          command:
            - sh
            - -c
            - |
              if [ "$JOB_COMPLETION_INDEX" = 0 ]; then
                touch /tmp/heard
                nc -ll -p 29500 -e sh -c 'head -n 1 >> /tmp/heard; echo welcome' &
                until [ "$(sort -u /tmp/heard | wc -l)" = 2 ]; do sleep 1; done
                sleep 1
                sort -u /tmp/heard
              else
                until hostname -f | nc train-0.ranks 29500 | grep welcome; do sleep 1; done
              fi
