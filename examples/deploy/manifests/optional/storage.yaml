# Rendered from ../chart by `npm run refresh`. Edit a copy: see docs/deployment.md.
---
apiVersion: storage.k8s.io/v1
kind: StorageClass
metadata:
  name: "podferry-1"
  labels:
    app.kubernetes.io/instance: podferry
    app.kubernetes.io/name: podferry
provisioner: podferry/podferry-1
volumeBindingMode: WaitForFirstConsumer
reclaimPolicy: Delete
allowedTopologies:
  - matchLabelExpressions:
      - {key: kubernetes.io/hostname, values: ["podferry-1"]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: podferry:podferry:podferry:volumes
  labels:
    app.kubernetes.io/instance: podferry
    app.kubernetes.io/name: podferry
rules:
  - {apiGroups: [""], resources: [persistentvolumes], verbs: [get, list, watch, create, patch, delete]}
  - {apiGroups: [storage.k8s.io], resources: [storageclasses], verbs: [get]}
  - {apiGroups: [""], resources: [persistentvolumeclaims], verbs: [get, list, watch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: podferry:podferry:podferry:volumes
  labels:
    app.kubernetes.io/instance: podferry
    app.kubernetes.io/name: podferry
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: "podferry:podferry:podferry:volumes"}
subjects:
  - {kind: ServiceAccount, name: "podferry", namespace: "podferry"}
