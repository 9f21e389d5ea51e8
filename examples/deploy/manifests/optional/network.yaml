# Rendered from ../chart by `npm run refresh`. Edit a copy: see docs/deployment.md.
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: podferry:podferry:podferry:network
  labels:
    app.kubernetes.io/instance: podferry
    app.kubernetes.io/name: podferry
rules:
  - {apiGroups: [networking.k8s.io], resources: [networkpolicies], verbs: [list, watch]}
  - {apiGroups: [""], resources: [pods], verbs: [create]}
  - {apiGroups: [discovery.k8s.io], resources: [endpointslices], verbs: [list, watch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: podferry:podferry:podferry:network
  labels:
    app.kubernetes.io/instance: podferry
    app.kubernetes.io/name: podferry
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: "podferry:podferry:podferry:network"}
subjects:
  - {kind: ServiceAccount, name: "podferry", namespace: "podferry"}
---
# The node may create pods for the cluster network, and this policy holds it to stand-ins.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: podferry.podferry.podferry
  labels:
    app.kubernetes.io/instance: podferry
    app.kubernetes.io/name: podferry
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], resources: [pods], operations: [CREATE, UPDATE]}
  matchConditions:
    - name: by-the-node
      expression: request.userInfo.username == 'system:serviceaccount:podferry:podferry'
    - name: not-its-own-pods
      expression: oldObject == null || !has(oldObject.spec.nodeName) || oldObject.spec.nodeName != 'podferry-1'
  variables:
    - name: container
      expression: object.spec.containers[0]
  validations:
    - message: the node may make and change only stand-ins
      expression: >-
        has(object.metadata.labels) && 'podferry/stand-in' in object.metadata.labels &&
        object.metadata.labels['podferry/stand-in'] == 'podferry-1' &&
        (oldObject == null ? size(object.metadata.labels) == 1 :
          has(oldObject.metadata.labels) && object.metadata.labels == oldObject.metadata.labels &&
          object.spec == oldObject.spec)
    - message: a stand-in runs podferry's stand-in command and nothing else
      expression: >-
        size(object.spec.containers) == 1 && !has(object.spec.initContainers) &&
        variables.container.image == 'localhost/podferry:0.2.0' && variables.container.args == ['stand-in'] &&
        !has(variables.container.command) && !has(variables.container.env) && !has(variables.container.envFrom) &&
        !has(variables.container.lifecycle) && !has(variables.container.ports) &&
        !has(variables.container.livenessProbe) && !has(variables.container.readinessProbe) &&
        !has(variables.container.startupProbe)
    - message: a stand-in has no privilege and nothing of its host's
      expression: >-
        !has(object.spec.hostNetwork) && !has(object.spec.hostPID) && !has(object.spec.hostIPC) &&
        !has(object.spec.resourceClaims) && object.spec.securityContext.runAsNonRoot &&
        variables.container.securityContext.allowPrivilegeEscalation == false &&
        !has(variables.container.securityContext.privileged) && !has(variables.container.securityContext.runAsNonRoot) &&
        !has(variables.container.securityContext.capabilities.add) &&
        object.spec.securityContext.seccompProfile.type == 'RuntimeDefault' &&
        !has(variables.container.securityContext.seccompProfile) && !has(variables.container.securityContext.procMount) &&
        !has(variables.container.securityContext.appArmorProfile) && !has(object.spec.securityContext.appArmorProfile)
    - message: the scheduler places a stand-in, at no system priority
      expression: >-
        (oldObject != null || !has(object.spec.nodeName)) &&
        (!has(object.spec.priority) || object.spec.priority <= 1000000000)
    - message: a stand-in mounts only the node's address and a token for the node
      expression: >-
        object.spec.serviceAccountName == 'default' && size(object.spec.volumes) == 1 &&
        variables.container.volumeMounts.all(mount, mount.mountPath == '/var/run/podferry') &&
        object.spec.volumes[0].projected.sources.all(source, has(source.downwardAPI) ||
          (has(source.serviceAccountToken) && source.serviceAccountToken.audience == 'podferry/stand-in'))
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: podferry.podferry.podferry
  labels:
    app.kubernetes.io/instance: podferry
    app.kubernetes.io/name: podferry
spec:
  policyName: podferry.podferry.podferry
  validationActions: [Deny]
