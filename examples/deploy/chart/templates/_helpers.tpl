{{- define "podferry.labels" -}}
app.kubernetes.io/name: podferry
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{/* Objects outside the release's namespace carry it in their name, so that releases cannot collide. */}}
{{- define "podferry.sharedName" -}}
podferry:{{ .Release.Namespace }}:{{ .Release.Name }}
{{- end }}

{{- define "podferry.secretName" -}}
{{ .Values.existingSecret | default (ternary .Release.Name "" (not (empty .Values.token))) }}
{{- end }}

{{/* The node's configuration file. */}}
{{- define "podferry.config" -}}
{{- $config := deepCopy .Values.config }}
{{- $options := $config.provider.options | default dict }}
{{- $ownCredential := or (pick $options "token" "tokenFile" "oidc" "ssh") (and (dig "tls" "certFile" "" $options) (not .Values.token)) }}
{{- if and (has $config.provider.module (list "remote" "interlink")) (include "podferry.secretName" .) (not $ownCredential) }}
{{- $_ := set $config.provider "options" (set $options "tokenFile" "/etc/podferry/secret/token") }}
{{- end }}
{{- toYaml $config }}
{{- end }}

{{/* A role and its binding. Takes root, rules, and for a Role its namespace and a suffix for its name. */}}
{{- define "podferry.grant" }}
{{- $kind := ternary "Role" "ClusterRole" (hasKey . "namespace") }}
{{- $name := print (include "podferry.sharedName" .root) (.suffix | default "") }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}
metadata:
  name: {{ $name }}
  {{- with .namespace }}
  namespace: {{ . | quote }}
  {{- end }}
  labels: {{- include "podferry.labels" .root | nindent 4 }}
rules: {{- .rules | trim | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}Binding
metadata:
  name: {{ $name }}
  {{- with .namespace }}
  namespace: {{ . | quote }}
  {{- end }}
  labels: {{- include "podferry.labels" .root | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: {{ $kind }}, name: {{ $name | quote }}}
subjects:
  - {kind: ServiceAccount, name: {{ .root.Release.Name | quote }}, namespace: {{ .root.Release.Namespace | quote }}}
{{- end }}
