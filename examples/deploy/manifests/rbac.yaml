# Rendered from ../chart by `npm run refresh`. Edit a copy: see docs/deployment.md.
# These rights are for all namespaces, so the node can read every Secret in the cluster.
apiVersion: v1
kind: Namespace
metadata:
  name: podferry
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: "podferry"
  namespace: "podferry"
  labels:
    app.kubernetes.io/instance: podferry
    app.kubernetes.io/name: podferry
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: podferry:podferry:podferry
  labels:
    app.kubernetes.io/instance: podferry
    app.kubernetes.io/name: podferry
rules:
  - {apiGroups: [""], resources: [nodes], verbs: [create]}
  - {apiGroups: [""], resources: [nodes], resourceNames: ["podferry-1"], verbs: [get, list, watch, patch]}
  - {apiGroups: [""], resources: [nodes/status], resourceNames: ["podferry-1"], verbs: [patch]}
  - {apiGroups: [authentication.k8s.io], resources: [tokenreviews], verbs: [create]}
  - {apiGroups: [authorization.k8s.io], resources: [subjectaccessreviews], verbs: [create]}
  - {apiGroups: [""], resources: [pods], verbs: [get, list, watch, patch, delete]}
  - {apiGroups: [""], resources: [pods/status], verbs: [patch]}
  - {apiGroups: [""], resources: [secrets, configmaps], verbs: [get, list, watch]}
  - {apiGroups: [""], resources: [serviceaccounts], verbs: [get]}
  - {apiGroups: [""], resources: [serviceaccounts/token], verbs: [create]}
  - {apiGroups: [""], resources: [services], verbs: [list, watch]}
  - {apiGroups: [""], resources: [events], verbs: [create, patch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: podferry:podferry:podferry
  labels:
    app.kubernetes.io/instance: podferry
    app.kubernetes.io/name: podferry
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: "podferry:podferry:podferry"}
subjects:
  - {kind: ServiceAccount, name: "podferry", namespace: "podferry"}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: podferry:podferry:podferry:lease
  namespace: "kube-node-lease"
  labels:
    app.kubernetes.io/instance: podferry
    app.kubernetes.io/name: podferry
rules:
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [create]}
  - {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: ["podferry-1"], verbs: [get, update]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: podferry:podferry:podferry:node
  namespace: "default"
  labels:
    app.kubernetes.io/instance: podferry
    app.kubernetes.io/name: podferry
rules:
  - {apiGroups: [""], resources: [services], resourceNames: [kubernetes], verbs: [get]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: podferry:podferry:podferry:lease
  namespace: "kube-node-lease"
  labels:
    app.kubernetes.io/instance: podferry
    app.kubernetes.io/name: podferry
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: "podferry:podferry:podferry:lease"}
subjects:
  - {kind: ServiceAccount, name: "podferry", namespace: "podferry"}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: podferry:podferry:podferry:node
  namespace: "default"
  labels:
    app.kubernetes.io/instance: podferry
    app.kubernetes.io/name: podferry
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: "podferry:podferry:podferry:node"}
subjects:
  - {kind: ServiceAccount, name: "podferry", namespace: "podferry"}
