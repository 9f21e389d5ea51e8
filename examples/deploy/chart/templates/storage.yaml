{{- define "podferry.claimRules" }}
- {apiGroups: [""], resources: [persistentvolumeclaims], verbs: [get, list, watch]}
{{- end }}

{{- define "podferry.volumeRules" }}
- {apiGroups: [""], resources: [persistentvolumes], verbs: [get, list, watch, create, patch, delete]}
- {apiGroups: [storage.k8s.io], resources: [storageclasses], verbs: [get]}
{{- if not .namespaces }}
{{- include "podferry.claimRules" . }}
{{- end }}
{{- end }}

{{- if .Values.storage.enabled }}
{{- $node := .Values.config.node }}
apiVersion: storage.k8s.io/v1
kind: StorageClass
metadata:
  name: {{ $node.name | quote }}
  labels: {{- include "podferry.labels" . | nindent 4 }}
  {{- if .Values.storage.defaultClass }}
  annotations:
    storageclass.kubernetes.io/is-default-class: "true"
  {{- end }}
provisioner: podferry/{{ $node.name }}
volumeBindingMode: WaitForFirstConsumer
reclaimPolicy: {{ .Values.storage.reclaimPolicy }}
allowedTopologies:
  - matchLabelExpressions:
      - {key: kubernetes.io/hostname, values: [{{ $node.name | quote }}]}
{{- if .Values.rbac }}
{{- include "podferry.grant" (dict "root" . "suffix" ":volumes" "rules" (include "podferry.volumeRules" $node)) }}
{{- range $node.namespaces | default list | uniq }}
{{- include "podferry.grant" (dict "root" $ "namespace" . "suffix" ":claims" "rules" (include "podferry.claimRules" .)) }}
{{- end }}
{{- end }}
{{- end }}
