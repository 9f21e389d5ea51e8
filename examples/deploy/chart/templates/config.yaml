apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ .Release.Name | quote }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "podferry.labels" . | nindent 4 }}
data:
  podferry.yaml: | {{- include "podferry.config" . | nindent 4 }}
{{- if and .Values.token (not .Values.existingSecret) }}
---
apiVersion: v1
kind: Secret
metadata:
  name: {{ .Release.Name | quote }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "podferry.labels" . | nindent 4 }}
data:
  token: {{ .Values.token | trim | b64enc }}
{{- end }}
