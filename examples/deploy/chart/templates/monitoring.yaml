{{- define "podferry.monitoringMetadata" -}}
name: {{ .Release.Name | quote }}
namespace: {{ .Release.Namespace | quote }}
labels: {{- merge (include "podferry.labels" . | fromYaml) .Values.monitoring.labels | toYaml | nindent 2 }}
{{- end }}

{{- /* Every series of this release has these labels, as the ServiceMonitor gives them. */}}
{{- $series := printf `namespace="%s",job="%s"` .Release.Namespace .Release.Name }}

{{- if .Values.monitoring.serviceMonitor }}
---
apiVersion: v1
kind: Service
metadata: {{- include "podferry.metadata" . | nindent 2 }}
spec:
  clusterIP: None
  # A node that is not ready is the one to look at.
  publishNotReadyAddresses: true
  selector: {{- include "podferry.selector" . | nindent 4 }}
  ports:
    - {name: kubelet, port: {{ .Values.config.node.server.port }}}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata: {{- include "podferry.monitoringMetadata" . | nindent 2 }}
spec:
  selector:
    matchLabels: {{- include "podferry.selector" . | nindent 6 }}
  endpoints:
    - port: kubelet
      scheme: https
      bearerTokenFile: /var/run/secrets/kubernetes.io/serviceaccount/token
      tlsConfig: {{- toYaml .Values.monitoring.tlsConfig | nindent 8 }}
{{- end }}

{{- if .Values.monitoring.alerts }}
{{- if not .Values.monitoring.serviceMonitor }}
{{- fail "monitoring.alerts needs monitoring.serviceMonitor=true, whose labels the rules select" }}
{{- end }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata: {{- include "podferry.monitoringMetadata" . | nindent 2 }}
spec: {{- .Files.Get "files/alerts.yaml" | replace `job="podferry"` $series | trim | nindent 2 }}
{{- end }}

{{- if .Values.monitoring.dashboard }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ print .Release.Name "-dashboard" | quote }}
  namespace: {{ .Release.Namespace | quote }}
  labels:
    grafana_dashboard: "1"
    {{- include "podferry.labels" . | nindent 4 }}
data:
  podferry.json: | {{- .Files.Get "files/dashboard.json" | trim | nindent 4 }}
{{- end }}
