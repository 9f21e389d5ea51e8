# A Job writes to a claim, and a second pod keeps the claim open so that you can fetch the result:
#   kubectl apply -f results.yaml
#   kubectl wait job/compute --for=condition=Complete --timeout=10m
#   kubectl wait pod/shelf --for=condition=Ready --timeout=10m
#   kubectl cp shelf:/data/squares.txt squares.txt
#   kubectl delete -f results.yaml       # also removes the claim's folder
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: results
spec:
  # The class has the name of the virtual node.
  storageClassName: podferry-1
  accessModes: [ReadWriteMany]
  resources:
    requests: { storage: 1Gi }
---
apiVersion: batch/v1
kind: Job
metadata:
  name: compute
spec:
  template:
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
          command: [sh, -c, 'for n in 1 2 3; do echo $((n * n)); done > /data/squares.txt']
          volumeMounts:
            - { name: data, mountPath: /data }
      volumes:
        - name: data
          persistentVolumeClaim: { claimName: results }
---
apiVersion: v1
kind: Pod
metadata:
  name: shelf
spec:
  restartPolicy: Never
  terminationGracePeriodSeconds: 1
  nodeSelector:
    type: virtual-kubelet
  tolerations:
    - { key: virtual-kubelet.io/provider, operator: Exists }
    - { key: virtual-node.interlink/no-schedule, operator: Exists }
  containers:
    - name: main
      image: busybox:1.36
      command: [sleep, '1800']
      volumeMounts:
        - { name: data, mountPath: /data }
  volumes:
    - name: data
      persistentVolumeClaim: { claimName: results }
