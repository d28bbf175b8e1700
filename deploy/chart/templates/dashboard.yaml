{{- if .Values.monitoring.dashboard }}
{{- $metadata := include "hostcap.metadata" (list . "dashboard") | fromYaml }}
apiVersion: v1
kind: ConfigMap
metadata:
  {{- merge $metadata (dict "labels" (dict "grafana_dashboard" "1")) | toYaml | nindent 2 }}
data:
  hostcap.json: |
    {{- .Files.Get "dashboards/hostcap.json" | trim | nindent 4 }}
{{- end }}
