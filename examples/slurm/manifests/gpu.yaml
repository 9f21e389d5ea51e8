# One GPU in the partition "gpu", with credentials from a Secret. Put your own image, or the path of a .sif file, in place of busybox.
apiVersion: v1
kind: Secret
metadata:
  name: training
stringData:
  API_KEY: replace-me
---
apiVersion: v1
kind: Pod
metadata:
  name: gpu
  annotations:
    slurm-job.vk.io/flags: -p gpu --time=00:10:00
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
      command: [sh, -c, 'echo "GPUs: $CUDA_VISIBLE_DEVICES; the key has ${#API_KEY} characters"']
      envFrom:
        - secretRef: { name: training }
      resources:
        limits: { cpu: 4, memory: 8Gi, nvidia.com/gpu: 1 }
