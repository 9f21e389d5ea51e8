# Three pieces of work, two at a time. Each pod is one Slurm job, and Kubernetes replaces one that fails.
apiVersion: batch/v1
kind: Job
metadata:
  name: sweep
spec:
  completions: 3
  parallelism: 2
  completionMode: Indexed
  backoffLimit: 2
  template:
    metadata:
      annotations:
        slurm-job.vk.io/flags: --time=00:10:00
    spec:
      restartPolicy: Never
      nodeSelector:
        type: virtual-kubelet
      tolerations:
        - { key: virtual-kubelet.io/provider, operator: Exists }
        - { key: virtual-node.interlink/no-schedule, operator: Exists }
      containers:
        - name: main
          image: busybox:1.36
          command: [sh, -c, 'echo "piece $JOB_COMPLETION_INDEX"']
          resources:
            requests: { cpu: 500m, memory: 64Mi }
