{{- if eq (include "podferry.configKind" .) "Secret" }}
apiVersion: v1
kind: Secret
metadata:
  name: {{ print .Release.Name "-config" | quote }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "podferry.labels" . | nindent 4 }}
data:
  podferry.yaml: {{ include "podferry.config" . | b64enc }}
{{- else }}
apiVersion: v1
kind: ConfigMap
metadata: {{- include "podferry.metadata" . | nindent 2 }}
data:
  podferry.yaml: | {{- include "podferry.config" . | nindent 4 }}
{{- end }}
{{- if and .Values.token (not .Values.existingSecret) }}
---
apiVersion: v1
kind: Secret
metadata: {{- include "podferry.metadata" . | nindent 2 }}
data:
  token: {{ .Values.token | trim | b64enc }}
{{- end }}
