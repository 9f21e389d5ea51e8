{{- if .Values.networkPolicy.enabled }}
{{- if not .Values.networkPolicy.from }}
{{- fail "Set networkPolicy.from to the peers that may call the node: the API server's addresses, and any scraper" }}
{{- end }}
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {{- include "podferry.metadata" . | nindent 2 }}
spec:
  podSelector:
    matchLabels: {{- include "podferry.selector" . | nindent 6 }}
  policyTypes: [Ingress]
  ingress:
    - from: {{- toYaml .Values.networkPolicy.from | nindent 8 }}
      ports: [{port: kubelet}]
    {{- if .Values.network.enabled }}
    - from:
        - namespaceSelector: {}
          podSelector:
            matchLabels: {podferry/stand-in: {{ .Values.config.node.name | quote }}}
      ports: [{port: {{ .Values.config.node.network.port | default 10251 }}}]
    {{- end }}
    # Probes come from the pod's own host, which some network plugins do not let through unasked.
    - ports: [{port: health}]
{{- end }}
