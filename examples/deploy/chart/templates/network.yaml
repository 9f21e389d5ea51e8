{{- define "podferry.standInRules" }}
- {apiGroups: [""], resources: [pods], verbs: [create]}
- {apiGroups: [discovery.k8s.io], resources: [endpointslices], verbs: [list, watch]}
{{- end }}

{{- define "podferry.networkRules" }}
- {apiGroups: [networking.k8s.io], resources: [networkpolicies], verbs: [list, watch]}
{{- if not .namespaces }}
{{- include "podferry.standInRules" . }}
{{- end }}
{{- end }}

{{- if and .Values.network.enabled .Values.rbac }}
{{- $node := (include "podferry.config" . | fromYaml).node }}
{{- $policy := printf "podferry.%s.%s" .Release.Namespace .Release.Name }}
# The node may create pods for the cluster network, and this policy holds it to stand-ins.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: {{ $policy }}
  labels: {{- include "podferry.labels" . | nindent 4 }}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], resources: [pods], operations: [CREATE, UPDATE]}
  matchConditions:
    - name: by-the-node
      expression: request.userInfo.username == 'system:serviceaccount:{{ .Release.Namespace }}:{{ .Release.Name }}'
    - name: not-its-own-pods
      expression: oldObject == null || !has(oldObject.spec.nodeName) || oldObject.spec.nodeName != '{{ $node.name }}'
  variables:
    - name: container
      expression: object.spec.containers[0]
  validations:
    - message: the node may make and change only stand-ins
      expression: >-
        has(object.metadata.labels) && 'podferry/stand-in' in object.metadata.labels &&
        object.metadata.labels['podferry/stand-in'] == '{{ $node.name }}' &&
        (oldObject == null ? size(object.metadata.labels) == 1 :
          has(oldObject.metadata.labels) && object.metadata.labels == oldObject.metadata.labels &&
          object.spec == oldObject.spec)
    - message: a stand-in runs podferry's stand-in command and nothing else
      expression: >-
        size(object.spec.containers) == 1 && !has(object.spec.initContainers) &&
        variables.container.image == '{{ $node.network.standInImage }}' && variables.container.args == ['stand-in'] &&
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
  name: {{ $policy }}
  labels: {{- include "podferry.labels" . | nindent 4 }}
spec:
  policyName: {{ $policy }}
  validationActions: [Deny]
{{- include "podferry.grant" (dict "root" . "suffix" ":network" "rules" (include "podferry.networkRules" $node)) }}
{{- range $node.namespaces | default list | uniq }}
{{- include "podferry.grant" (dict "root" $ "namespace" . "suffix" ":stand-ins" "rules" (include "podferry.standInRules" .)) }}
{{- end }}
{{- end }}
