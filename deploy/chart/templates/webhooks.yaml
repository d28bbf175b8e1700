{{- if and .Values.controller.enabled .Values.webhooks.enabled }}
{{- range $service := .Values.controller.serveV1alpha2 | ternary (list "webhooks" "conversion") (list "webhooks") }}
apiVersion: v1
kind: Service
metadata:
  {{- include "hostcap.metadata" (list $ $service) | nindent 2 }}
spec:
  {{- if eq $service "conversion" }}
  # A replica is not ready until it has listed the classes, and that list may need conversion.
  publishNotReadyAddresses: true
  {{- end }}
  selector:
    {{- include "hostcap.selector" "controller" | nindent 4 }}
  ports:
    - {name: https, port: 443, targetPort: webhooks}
---
{{- end }}
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingWebhookConfiguration
metadata:
  {{- include "hostcap.clusterMetadata" (list . "webhooks") | nindent 2 }}
webhooks:
  - name: classes.hostcap.io
    {{- include "hostcap.webhook" (list . "/validate-class") | nindent 4 }}
    # The controller fills in the rules, and only where the classes are not Deckhouse's.
    matchConditions:
      # Finalizers and the frozen record can be written while no replica answers.
      - name: changes-what-is-checked
        expression: >-
          oldObject == null || object.spec != oldObject.spec ||
          ['virtualmachineclass.virtualization.deckhouse.io/is-default-class', 'hostcap.io/profile']
          .exists(k, object.metadata.?annotations[?k] != oldObject.metadata.?annotations[?k])
---
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingWebhookConfiguration
metadata:
  {{- include "hostcap.clusterMetadata" (list . "webhooks") | nindent 2 }}
# Only VMs and namespaces that opt in by a label ever depend on the controller.
webhooks:
  - name: default-class.hostcap.io
    {{- include "hostcap.webhook" (list . "/default-vm") | nindent 4 }}
    {{- include "hostcap.vmRules" . | nindent 4 }}
      - name: has-no-class
        expression: >-
          !object.metadata.?labels[?'hostcap.io/class'].hasValue() &&
          (oldObject == null || oldObject.metadata.?labels[?'hostcap.io/class'].hasValue())
    namespaceSelector:
      matchLabels: {hostcap.io/default-class: "true"}
  - name: vms.hostcap.io
    {{- include "hostcap.webhook" (list . "/mutate-vm") | nindent 4 }}
    {{- include "hostcap.vmRules" . | nindent 4 }}
      - name: changes-what-the-class-sets
        expression: >-
          oldObject == null || object.spec.?template != oldObject.spec.?template ||
          object.spec.?instancetype != oldObject.spec.?instancetype ||
          object.spec.?preference != oldObject.spec.?preference ||
          object.metadata.?labels[?'hostcap.io/class'] != oldObject.metadata.?labels[?'hostcap.io/class'] ||
          object.metadata.?annotations[?'hostcap.io/core-fraction'] !=
          oldObject.metadata.?annotations[?'hostcap.io/core-fraction']
    objectSelector:
      matchExpressions:
        - {key: hostcap.io/class, operator: Exists}
{{- end }}

{{- define "hostcap.vmRules" -}}
reinvocationPolicy: IfNeeded
rules:
  - apiGroups: [kubevirt.io]
    apiVersions: [v1]
    resources: [virtualmachines]
    operations: [CREATE, UPDATE]
    scope: Namespaced
matchConditions:
  - name: not-deleting
    expression: "!has(object.metadata.deletionTimestamp)"
{{- end }}
