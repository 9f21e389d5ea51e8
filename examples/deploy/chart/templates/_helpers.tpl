{{- define "podferry.selector" -}}
app.kubernetes.io/name: podferry
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "podferry.labels" -}}
{{ merge (include "podferry.selector" . | fromYaml) .Values.labels | toYaml }}
{{- end }}

{{/* The metadata of an object that is named after the release. */}}
{{- define "podferry.metadata" -}}
name: {{ .Release.Name | quote }}
namespace: {{ .Release.Namespace | quote }}
labels: {{- include "podferry.labels" . | nindent 2 }}
{{- end }}

{{- define "podferry.image" -}}
{{- $image := .Values.image }}
{{- if $image.digest }}{{ $image.repository }}@{{ $image.digest }}
{{- else }}{{ $image.repository }}:{{ $image.tag | default .Chart.AppVersion }}
{{- end }}
{{- end }}

{{/* Terms are alternatives, so each of the user's gets the rule that keeps the pod off virtual nodes. */}}
{{- define "podferry.affinity" -}}
{{- $notVirtual := dict "key" "type" "operator" "NotIn" "values" (list "virtual-kubelet") }}
{{- $notItsOwn := dict "key" "metadata.name" "operator" "NotIn" "values" (list (toString .Values.config.node.name)) }}
{{- $key := "requiredDuringSchedulingIgnoredDuringExecution" }}
{{- $affinity := deepCopy .Values.affinity }}
{{- $terms := dig "nodeAffinity" $key "nodeSelectorTerms" list $affinity | default (list dict) }}
{{- range $terms }}
{{- $_ := set . "matchExpressions" (append (.matchExpressions | default list) $notVirtual) }}
{{- $_ := set . "matchFields" (append (.matchFields | default list) $notItsOwn) }}
{{- end }}
{{- mergeOverwrite $affinity (dict "nodeAffinity" (dict $key (dict "nodeSelectorTerms" $terms))) | toYaml }}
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
{{- if .Values.storage.enabled }}
{{- $_ := set $config.node "provisionVolumes" true }}
{{- end }}
{{- if .Values.network.enabled }}
{{- if not (dig "network" "ranges" list $config.node) }}
{{- fail "network.enabled needs config.node.network.ranges: the cluster's pod and Service ranges" }}
{{- end }}
{{- $_ := merge $config.node.network (dict "standInImage" (include "podferry.image" .)) }}
{{- end }}
{{- toYaml $config }}
{{- end }}

{{/* The kind of object that holds the configuration. Any option of an unknown provider may be a credential. */}}
{{- define "podferry.configKind" -}}
{{- $provider := .Values.config.provider }}
{{- $isKnown := has $provider.module (list "remote" "interlink" "memory") }}
{{- $hasCredential := regexMatch `"(token|clientSecret|refreshToken)":|://[^/"]*@` (toJson $provider.options) }}
{{- if and $provider.options (or $hasCredential (not $isKnown)) }}Secret{{ else }}ConfigMap{{ end }}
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
