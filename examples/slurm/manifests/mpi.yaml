# Four ranks on two nodes. For a real MPI program, name the site's plugin: mpi-flags: --mpi=pmix
apiVersion: v1
kind: Pod
metadata:
  name: mpi
  annotations:
    slurm-job.vk.io/flags: --nodes=2 --ntasks-per-node=2 --time=00:10:00
    slurm-job.vk.io/mpi-flags: "true"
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
      command: [sh, -c, 'echo "rank $SLURM_PROCID of $SLURM_NTASKS on $SLURMD_NODENAME"']
      resources:
        # CPUs are for each rank, and memory is for each node.
        limits: { cpu: 1, memory: 256Mi }
