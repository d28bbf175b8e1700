{{- if .Values.controller.enabled }}
{{- $controller := .Values.controller }}
{{- $webhooks := .Values.webhooks }}
{{- $mountsTls := and $webhooks.enabled $webhooks.certManager.enabled }}
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "hostcap.metadata" (list . "controller") | nindent 2 }}
spec:
  replicas: {{ $controller.replicas }}
  selector:
    matchLabels:
      {{- include "hostcap.selector" "controller" | nindent 6 }}
  strategy:
    rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
  template:
    metadata:
      {{- include "hostcap.podMetadata" (list . "controller" $controller) | nindent 6 }}
    spec:
      serviceAccountName: {{ include "hostcap.name" $ }}-controller
      {{- include "hostcap.placement" (list . $controller) | nindent 6 }}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              {{- include "hostcap.selector" "controller" | nindent 14 }}
      containers:
        - name: controller
          {{- include "hostcap.image" . | nindent 10 }}
          args:
            - controller
            - --leader-elect
            # Not left to a crds/ directory, which Helm 4 applies over a CRD that Deckhouse owns.
            - --manage-crd
            - --settle={{ $controller.settle }}
            {{- if include "hostcap.watchesVms" . }}
            - --watch-vms
            {{- with $controller.assume }}
            - --assume={{ join "," . }}
            {{- end }}
            {{- if not (dig "perVmMetrics" true $controller) }}
            - --no-per-vm-metrics
            {{- end }}
            {{- end }}
            {{- if $webhooks.enabled }}
            - {{ printf "--webhook-listen=%s:9443" .Values.bindAddress | quote }}
            - --validating-webhook={{ include "hostcap.name" $ }}-webhooks
            - --mutating-webhook={{ include "hostcap.name" $ }}-webhooks
            - --shutdown-delay=5s
            {{- if $mountsTls }}
            - --tls-dir=/tls
            {{- else }}
            - --tls-secret={{ include "hostcap.name" $ }}-tls
            {{- range include "hostcap.tlsNames" . | fromYamlArray }}
            - {{ printf "--tls-name=%s" . | quote }}
            {{- end }}
            {{- end }}
            {{- if and $controller.serveV1alpha2 $webhooks.url }}
            - {{ printf "--conversion-url=%s" $webhooks.url | quote }}
            {{- else if $controller.serveV1alpha2 }}
            - --conversion-service={{ include "hostcap.name" $ }}-conversion
            {{- end }}
            {{- end }}
            {{- include "hostcap.daemonArgs" . | nindent 12 }}
            {{- range $controller.extraArgs }}
            - {{ quote . }}
            {{- end }}
          env:
            - name: POD_NAME
              valueFrom:
                fieldRef: {fieldPath: metadata.name}
            - name: POD_NAMESPACE
              valueFrom:
                fieldRef: {fieldPath: metadata.namespace}
          ports:
            - {name: metrics, containerPort: 8080}
            {{- if $webhooks.enabled }}
            - {name: webhooks, containerPort: 9443}
            {{- end }}
          {{- include "hostcap.probes" . | nindent 10 }}
          resources: {{ toJson $controller.resources }}
          securityContext:
            {{- include "hostcap.confined" (list . 65532) | nindent 12 }}
          {{- if $mountsTls }}
          volumeMounts:
            - {name: tls, mountPath: /tls, readOnly: true}
      volumes:
        - {name: tls, secret: {secretName: "{{ include "hostcap.name" $ }}-cert-manager-tls"}}
      {{- end }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  {{- include "hostcap.metadata" (list . "controller") | nindent 2 }}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      {{- include "hostcap.selector" "controller" | nindent 6 }}
{{- end }}
