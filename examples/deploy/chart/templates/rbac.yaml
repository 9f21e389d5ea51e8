{{- define "podferry.podRules" }}
- {apiGroups: [""], resources: [pods], verbs: [get, list, watch, patch, delete]}
- {apiGroups: [""], resources: [pods/status], verbs: [patch]}
- {apiGroups: [""], resources: [secrets, configmaps], verbs: [get, list, watch]}
- {apiGroups: [""], resources: [serviceaccounts], verbs: [get]}
- {apiGroups: [""], resources: [serviceaccounts/token], verbs: [create]}
- {apiGroups: [""], resources: [services], verbs: [list, watch]}
- {apiGroups: [""], resources: [events], verbs: [create, patch]}
{{- end }}

{{- define "podferry.clusterRules" }}
- {apiGroups: [""], resources: [nodes], verbs: [create]}
- {apiGroups: [""], resources: [nodes], resourceNames: [{{ .name | quote }}], verbs: [get, list, watch, patch]}
- {apiGroups: [""], resources: [nodes/status], resourceNames: [{{ .name | quote }}], verbs: [patch]}
- {apiGroups: [authentication.k8s.io], resources: [tokenreviews], verbs: [create]}
- {apiGroups: [authorization.k8s.io], resources: [subjectaccessreviews], verbs: [create]}
{{- if eq (lower (toString .server.requestCertificate)) "true" }}
- {apiGroups: [certificates.k8s.io], resources: [certificatesigningrequests], verbs: [create, get]}
{{- end }}
{{- if not .namespaces }}
{{- include "podferry.podRules" . }}
{{- end }}
{{- end }}

{{- define "podferry.leaseRules" }}
- {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [create]}
- {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [{{ .name | quote }}], verbs: [get, update]}
{{- end }}

{{- /* The cluster's id is the UID of the kubernetes Service, and events about a Node live beside it. */}}
{{- define "podferry.defaultRules" }}
- {apiGroups: [""], resources: [services], resourceNames: [kubernetes], verbs: [get]}
{{- if .namespaces }}
- {apiGroups: [""], resources: [events], verbs: [create, patch]}
{{- end }}
{{- end }}

{{- define "podferry.clientCaRules" }}
- {apiGroups: [""], resources: [configmaps], resourceNames: [extension-apiserver-authentication], verbs: [get]}
{{- end }}

{{- $node := .Values.config.node }}
{{- if and .Values.rbac (not $node.namespaces) (not .Values.allNamespaces) }}
{{- fail "Say which namespaces the node serves, since it may read their Secrets: set config.node.namespaces={a,b}, or set allNamespaces=true for every Secret in the cluster" }}
{{- end }}
{{- if and $node.namespaces .Values.allNamespaces }}
{{- fail "Set either config.node.namespaces or allNamespaces=true, not both" }}
{{- end }}
apiVersion: v1
kind: ServiceAccount
metadata: {{- include "podferry.metadata" . | nindent 2 }}
  {{- with .Values.serviceAccount.annotations }}
  annotations: {{- toYaml . | nindent 4 }}
  {{- end }}
{{- if .Values.rbac }}
{{- include "podferry.grant" (dict "root" . "rules" (include "podferry.clusterRules" $node)) }}
{{- include "podferry.grant" (dict "root" . "namespace" "kube-node-lease" "suffix" ":lease" "rules" (include "podferry.leaseRules" $node)) }}
{{- include "podferry.grant" (dict "root" . "namespace" "default" "suffix" ":node" "rules" (include "podferry.defaultRules" $node)) }}
{{- if and $node.namespaces (not $node.server.clientCaFile) }}
{{- include "podferry.grant" (dict "root" . "namespace" "kube-system" "suffix" ":client-ca" "rules" (include "podferry.clientCaRules" .)) }}
{{- end }}
{{- range $node.namespaces | default list | uniq }}
{{- include "podferry.grant" (dict "root" $ "namespace" . "suffix" ":pods" "rules" (include "podferry.podRules" .)) }}
{{- end }}
{{- end }}
