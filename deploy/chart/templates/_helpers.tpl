{{/* Names are fixed, since a cluster has one hostcap: two would fight over its nodes and classes. */}}

{{- define "hostcap.selector" -}}
app.kubernetes.io/name: hostcap
app.kubernetes.io/component: {{ . }}
{{- end }}

{{/* Takes the root context and a component. */}}
{{- define "hostcap.labels" -}}
{{ include "hostcap.selector" (last .) }}
app.kubernetes.io/version: {{ (first .).Chart.AppVersion | quote }}
{{- end }}

{{/* The metadata of an object named for its component. Takes the same. */}}
{{- define "hostcap.clusterMetadata" -}}
name: hostcap-{{ last . }}
labels:
  {{- include "hostcap.labels" . | nindent 2 }}
{{- end }}

{{- define "hostcap.metadata" -}}
{{ include "hostcap.clusterMetadata" . }}
namespace: {{ (first .).Release.Namespace | quote }}
{{- end }}

{{/* Takes the root context, a component and the kind of role. */}}
{{- define "hostcap.binding" -}}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: {{ index . 2 }}
  name: hostcap-{{ index . 1 }}
subjects:
  - kind: ServiceAccount
    name: hostcap-{{ index . 1 }}
    namespace: {{ (first .).Release.Namespace | quote }}
{{- end }}

{{- define "hostcap.image" -}}
{{- with .Values.image -}}
{{- $version := .digest | empty | ternary (printf ":%s" (.tag | default $.Chart.AppVersion)) (printf "@%s" .digest) -}}
image: {{ print .repository $version | quote }}
imagePullPolicy: {{ .pullPolicy }}
{{- end }}
{{- end }}

{{/* Takes the root context and a component's values. */}}
{{- define "hostcap.placement" -}}
enableServiceLinks: false
{{- with (first .).Values.image.pullSecrets }}
imagePullSecrets: {{ toJson . }}
{{- end }}
{{- range $key, $value := pick (last .) "affinity" "nodeSelector" "priorityClassName" "tolerations" }}
{{- if $value }}
{{ $key }}: {{ toJson $value }}
{{- end }}
{{- end }}
{{- end }}

{{- define "hostcap.daemonArgs" -}}
- {{ printf "--listen=%s:8080" .Values.bindAddress | quote }}
- --log-format={{ .Values.log.format }}
- --log-level={{ .Values.log.level }}
{{- end }}

{{- define "hostcap.probes" -}}
livenessProbe:
  httpGet: {path: /healthz, port: metrics}
  periodSeconds: 20
  timeoutSeconds: 5
readinessProbe:
  httpGet: {path: /readyz, port: metrics}
  periodSeconds: 5
  timeoutSeconds: 5
{{- end }}

{{/* Takes the user's ID. */}}
{{- define "hostcap.confined" -}}
runAsUser: {{ . }}
runAsGroup: {{ . }}
runAsNonRoot: {{ ne . 0 }}
allowPrivilegeEscalation: false
readOnlyRootFilesystem: true
capabilities: {drop: [ALL]}
seccompProfile: {type: RuntimeDefault}
{{- end }}

{{- define "hostcap.crd" -}}
virtualmachineclasses.virtualization.deckhouse.io
{{- end }}

{{/* The names in the webhooks' certificate, as a YAML list. */}}
{{- define "hostcap.tlsNames" -}}
- hostcap-webhooks.{{ .Release.Namespace }}.svc
- hostcap-conversion.{{ .Release.Namespace }}.svc
{{- with .Values.webhooks.url }}
- {{ (urlParse .).hostname | quote }}
{{- end }}
{{- end }}

{{/* What all admission webhooks share. Takes the root context and a path. */}}
{{- define "hostcap.webhook" -}}
{{- $root := first . -}}
admissionReviewVersions: [v1]
sideEffects: None
failurePolicy: Fail
matchPolicy: Equivalent
timeoutSeconds: 10
# The controller fills in caBundle.
clientConfig:
  {{- if $root.Values.webhooks.url }}
  url: {{ print $root.Values.webhooks.url (last .) | quote }}
  {{- else }}
  service:
    name: hostcap-webhooks
    namespace: {{ $root.Release.Namespace | quote }}
    path: {{ last . }}
  {{- end }}
{{- end }}
