# Generated from the chart by scripts/render-manifest. docs/operations.md says how to use it.
apiVersion: v1
kind: Namespace
metadata:
  name: hostcap
  labels:
    # The agent opens /dev/kvm.
    pod-security.kubernetes.io/enforce: privileged
---
# Source: hostcap/templates/controller.yaml
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: hostcap-controller
  labels:
    app.kubernetes.io/name: hostcap
    app.kubernetes.io/component: controller
    app.kubernetes.io/version: "0.2.0"
  namespace: "hostcap"
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      app.kubernetes.io/name: hostcap
      app.kubernetes.io/component: controller
---
# Source: hostcap/templates/agent-rbac.yaml
apiVersion: v1
kind: ServiceAccount
metadata:
  name: hostcap-agent
  labels:
    app.kubernetes.io/name: hostcap
    app.kubernetes.io/component: agent
    app.kubernetes.io/version: "0.2.0"
  namespace: "hostcap"
---
# Source: hostcap/templates/controller-rbac.yaml
apiVersion: v1
kind: ServiceAccount
metadata:
  name: hostcap-controller
  labels:
    app.kubernetes.io/name: hostcap
    app.kubernetes.io/component: controller
    app.kubernetes.io/version: "0.2.0"
  namespace: "hostcap"
---
# Source: hostcap/templates/agent-rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: hostcap-agent
  labels:
    app.kubernetes.io/name: hostcap
    app.kubernetes.io/component: agent
    app.kubernetes.io/version: "0.2.0"
rules:
  # The admission policy of the same name narrows `patch`.
  - apiGroups: [""]
    resources: [nodes]
    verbs: [get, list, watch, patch]
---
# Source: hostcap/templates/controller-rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: hostcap-controller
  labels:
    app.kubernetes.io/name: hostcap
    app.kubernetes.io/component: controller
    app.kubernetes.io/version: "0.2.0"
rules:
  - apiGroups: [""]
    resources: [nodes]
    verbs: [list, watch]
  - apiGroups: [virtualization.deckhouse.io]
    resources: [virtualmachineclasses]
    verbs: [get, list, watch, patch]
  - apiGroups: [virtualization.deckhouse.io]
    resources: [virtualmachineclasses/status]
    verbs: [patch]
  # A class is not deleted while a VM uses it.
  - apiGroups: [kubevirt.io, virtualization.deckhouse.io]
    resources: [virtualmachines]
    verbs: [list, watch]
  - apiGroups: [apiextensions.k8s.io]
    resources: [customresourcedefinitions]
    resourceNames: [virtualmachineclasses.virtualization.deckhouse.io]
    verbs: [get, update]
  # The admission policy of the same name limits this to that CRD.
  - apiGroups: [apiextensions.k8s.io]
    resources: [customresourcedefinitions]
    verbs: [create]
  # A repeated Event is patched with its count.
  - apiGroups: [events.k8s.io]
    resources: [events]
    verbs: [create, patch]
  # The VM watch: what runs, the room that is taken, where disks can be reached, and what can
  # hold a drain up.
  - apiGroups: [kubevirt.io]
    resources: [virtualmachineinstances, virtualmachineinstancemigrations, kubevirts]
    verbs: [list, watch]
  - apiGroups: [internal.virtualization.deckhouse.io]
    resources:
      - internalvirtualizationvirtualmachineinstances
      - internalvirtualizationvirtualmachineinstancemigrations
      - internalvirtualizationkubevirts
    verbs: [list, watch]
  - apiGroups: [""]
    resources: [pods, namespaces, persistentvolumeclaims, persistentvolumes, resourcequotas, limitranges]
    verbs: [list, watch]
  - apiGroups: [scheduling.k8s.io]
    resources: [priorityclasses]
    verbs: [list, watch]
  - apiGroups: [storage.k8s.io]
    resources: [storageclasses, csinodes]
    verbs: [list, watch]
  # Only Deckhouse's own VM says whether a migration copies its local disks.
  - apiGroups: [virtualization.deckhouse.io]
    resources: [virtualmachines]
    verbs: [list, watch]
  - apiGroups: [policy]
    resources: [poddisruptionbudgets]
    verbs: [list, watch]
  - apiGroups: [longhorn.io]
    resources: [replicas]
    verbs: [list, watch]
  - apiGroups: [k8s.cni.cncf.io]
    resources: [network-attachment-definitions]
    verbs: [list, watch]
  - apiGroups: [kubevirt.io]
    resources: [virtualmachineinstances]
    verbs: [get]
  # Only the launcher pod remembers the CPU that a host-model guest began with.
  - apiGroups: [""]
    resources: [pods]
    verbs: [list]
  # A VM is judged with the cluster's defaults, its instancetype and its preference.
  - apiGroups: [kubevirt.io]
    resources: [kubevirts]
    verbs: [list]
  - apiGroups: [instancetype.kubevirt.io]
    resources:
      - virtualmachineclusterinstancetypes
      - virtualmachineclusterpreferences
      - virtualmachineinstancetypes
      - virtualmachinepreferences
    verbs: [get]
  - apiGroups: [apps]
    resources: [controllerrevisions]
    verbs: [get]
  - apiGroups: [admissionregistration.k8s.io]
    resources: [mutatingwebhookconfigurations, validatingwebhookconfigurations]
    resourceNames: ["hostcap-webhooks"]
    verbs: [get, update]
---
# Source: hostcap/templates/agent-rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: hostcap-agent
  labels:
    app.kubernetes.io/name: hostcap
    app.kubernetes.io/component: agent
    app.kubernetes.io/version: "0.2.0"
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: hostcap-agent
subjects:
  - kind: ServiceAccount
    name: hostcap-agent
    namespace: "hostcap"
---
# Source: hostcap/templates/controller-rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: hostcap-controller
  labels:
    app.kubernetes.io/name: hostcap
    app.kubernetes.io/component: controller
    app.kubernetes.io/version: "0.2.0"
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: hostcap-controller
subjects:
  - kind: ServiceAccount
    name: hostcap-controller
    namespace: "hostcap"
---
# Source: hostcap/templates/controller-rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: hostcap-controller
  labels:
    app.kubernetes.io/name: hostcap
    app.kubernetes.io/component: controller
    app.kubernetes.io/version: "0.2.0"
  namespace: "hostcap"
# RBAC cannot limit `create` to a name.
rules:
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [get, list, create, update, delete]
  - apiGroups: [""]
    resources: [secrets]
    verbs: [create]
  - apiGroups: [""]
    resources: [secrets]
    resourceNames: ["hostcap-tls"]
    verbs: [get, update]
---
# Source: hostcap/templates/controller-rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: hostcap-controller
  labels:
    app.kubernetes.io/name: hostcap
    app.kubernetes.io/component: controller
    app.kubernetes.io/version: "0.2.0"
  namespace: "hostcap"
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: hostcap-controller
subjects:
  - kind: ServiceAccount
    name: hostcap-controller
    namespace: "hostcap"
---
# Source: hostcap/templates/webhooks.yaml
apiVersion: v1
kind: Service
metadata:
  name: hostcap-webhooks
  labels:
    app.kubernetes.io/name: hostcap
    app.kubernetes.io/component: webhooks
    app.kubernetes.io/version: "0.2.0"
  namespace: "hostcap"
spec:
  selector:
    app.kubernetes.io/name: hostcap
    app.kubernetes.io/component: controller
  ports:
    - {name: https, port: 443, targetPort: webhooks}
---
# Source: hostcap/templates/webhooks.yaml
apiVersion: v1
kind: Service
metadata:
  name: hostcap-conversion
  labels:
    app.kubernetes.io/name: hostcap
    app.kubernetes.io/component: conversion
    app.kubernetes.io/version: "0.2.0"
  namespace: "hostcap"
spec:
  # A replica is not ready until it has listed the classes, and that list may need conversion.
  publishNotReadyAddresses: true
  selector:
    app.kubernetes.io/name: hostcap
    app.kubernetes.io/component: controller
  ports:
    - {name: https, port: 443, targetPort: webhooks}
---
# Source: hostcap/templates/agent.yaml
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: hostcap-agent
  labels:
    app.kubernetes.io/name: hostcap
    app.kubernetes.io/component: agent
    app.kubernetes.io/version: "0.2.0"
  namespace: "hostcap"
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: hostcap
      app.kubernetes.io/component: agent
  updateStrategy:
    # Labels outlive the pod, so a quick roll-out disturbs nothing.
    rollingUpdate: {maxUnavailable: 10%}
  template:
    metadata:
      labels:
        app.kubernetes.io/component: agent
        app.kubernetes.io/name: hostcap
        app.kubernetes.io/version: 0.2.0
    spec:
      serviceAccountName: hostcap-agent
      enableServiceLinks: false
      nodeSelector: {"kubernetes.io/os":"linux"}
      tolerations: [{"operator":"Exists"}]
      containers:
        - name: agent
          image: "hostcap:0.2.0"
          imagePullPolicy: IfNotPresent
          args:
            - agent
            - --node-name=$(NODE_NAME)
            - --interval=5m
            - "--listen=0.0.0.0:8080"
            - --log-format=json
            - --log-level=info
          env:
            - name: NODE_NAME
              valueFrom:
                fieldRef: {fieldPath: spec.nodeName}
          ports:
            - {name: metrics, containerPort: 8080}
          # A node that has just booted is busy, so a pod gets five minutes before liveness counts.
          startupProbe:
            httpGet: {path: /healthz, port: metrics}
            periodSeconds: 3
            timeoutSeconds: 5
            failureThreshold: 100
          livenessProbe:
            httpGet: {path: /healthz, port: metrics}
            periodSeconds: 20
            timeoutSeconds: 5
          readinessProbe:
            httpGet: {path: /readyz, port: metrics}
            periodSeconds: 5
            timeoutSeconds: 5
          resources: {"limits":{"memory":"64Mi"},"requests":{"cpu":"5m","memory":"16Mi"}}
          securityContext:
            # Without a device plugin, nothing less lets a container open a device of the host.
            privileged: true
            runAsUser: 0
            readOnlyRootFilesystem: true
          # A container's own /proc and /sys describe the host's kernel, so those need no mount.
---
# Source: hostcap/templates/controller.yaml
apiVersion: apps/v1
kind: Deployment
metadata:
  name: hostcap-controller
  labels:
    app.kubernetes.io/name: hostcap
    app.kubernetes.io/component: controller
    app.kubernetes.io/version: "0.2.0"
  namespace: "hostcap"
spec:
  replicas: 2
  selector:
    matchLabels:
      app.kubernetes.io/name: hostcap
      app.kubernetes.io/component: controller
  strategy:
    rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
  template:
    metadata:
      labels:
        app.kubernetes.io/component: controller
        app.kubernetes.io/name: hostcap
        app.kubernetes.io/version: 0.2.0
    spec:
      serviceAccountName: hostcap-controller
      enableServiceLinks: false
      nodeSelector: {"kubernetes.io/os":"linux"}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              app.kubernetes.io/name: hostcap
              app.kubernetes.io/component: controller
      containers:
        - name: controller
          image: "hostcap:0.2.0"
          imagePullPolicy: IfNotPresent
          args:
            - controller
            - --leader-elect
            # Not left to a crds/ directory, which Helm 4 applies over a CRD that Deckhouse owns.
            - --manage-crd
            - --settle=60s
            - --watch-vms
            - "--webhook-listen=0.0.0.0:9443"
            - --validating-webhook=hostcap-webhooks
            - --mutating-webhook=hostcap-webhooks
            - --shutdown-delay=5s
            - --tls-secret=hostcap-tls
            - "--tls-name=hostcap-webhooks.hostcap.svc"
            - "--tls-name=hostcap-conversion.hostcap.svc"
            - --conversion-service=hostcap-conversion
            - "--listen=0.0.0.0:8080"
            - --log-format=json
            - --log-level=info
          env:
            - name: POD_NAME
              valueFrom:
                fieldRef: {fieldPath: metadata.name}
            - name: POD_NAMESPACE
              valueFrom:
                fieldRef: {fieldPath: metadata.namespace}
          ports:
            - {name: metrics, containerPort: 8080}
            - {name: webhooks, containerPort: 9443}
          # A node that has just booted is busy, so a pod gets five minutes before liveness counts.
          startupProbe:
            httpGet: {path: /healthz, port: metrics}
            periodSeconds: 3
            timeoutSeconds: 5
            failureThreshold: 100
          livenessProbe:
            httpGet: {path: /healthz, port: metrics}
            periodSeconds: 20
            timeoutSeconds: 5
          readinessProbe:
            httpGet: {path: /readyz, port: metrics}
            periodSeconds: 5
            timeoutSeconds: 5
          resources: {"limits":{"memory":"1Gi"},"requests":{"cpu":"20m","memory":"64Mi"}}
          securityContext:
            runAsNonRoot: true
            runAsUser: 65532
            runAsGroup: 65532
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
            seccompProfile: {type: RuntimeDefault}
---
# Source: hostcap/templates/webhooks.yaml
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingWebhookConfiguration
metadata:
  name: hostcap-webhooks
  labels:
    app.kubernetes.io/name: hostcap
    app.kubernetes.io/component: webhooks
    app.kubernetes.io/version: "0.2.0"
# Only VMs and namespaces that opt in by a label ever depend on the controller.
webhooks:
  - name: default-class.hostcap.io
    admissionReviewVersions: [v1]
    sideEffects: None
    failurePolicy: Fail
    matchPolicy: Equivalent
    timeoutSeconds: 10
    # The controller fills in caBundle.
    clientConfig:
      service:
        name: hostcap-webhooks
        namespace: "hostcap"
        path: /default-vm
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
      - name: has-no-class
        expression: >-
          !object.metadata.?labels[?'hostcap.io/class'].hasValue() &&
          (oldObject == null || oldObject.metadata.?labels[?'hostcap.io/class'].hasValue())
    namespaceSelector:
      matchLabels: {hostcap.io/default-class: "true"}
  - name: vms.hostcap.io
    admissionReviewVersions: [v1]
    sideEffects: None
    failurePolicy: Fail
    matchPolicy: Equivalent
    timeoutSeconds: 10
    # The controller fills in caBundle.
    clientConfig:
      service:
        name: hostcap-webhooks
        namespace: "hostcap"
        path: /mutate-vm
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
---
# Source: hostcap/templates/webhooks.yaml
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingWebhookConfiguration
metadata:
  name: hostcap-webhooks
  labels:
    app.kubernetes.io/name: hostcap
    app.kubernetes.io/component: webhooks
    app.kubernetes.io/version: "0.2.0"
webhooks:
  - name: classes.hostcap.io
    admissionReviewVersions: [v1]
    sideEffects: None
    failurePolicy: Fail
    matchPolicy: Equivalent
    timeoutSeconds: 10
    # The controller fills in caBundle.
    clientConfig:
      service:
        name: hostcap-webhooks
        namespace: "hostcap"
        path: /validate-class
    # The controller fills in the rules, and only where the classes are not Deckhouse's.
    matchConditions:
      # Finalizers and the frozen record can be written while no replica answers.
      - name: changes-what-is-checked
        expression: >-
          oldObject == null || object.spec != oldObject.spec ||
          ['virtualmachineclass.virtualization.deckhouse.io/is-default-class', 'hostcap.io/profile']
          .exists(k, object.metadata.?annotations[?k] != oldObject.metadata.?annotations[?k])
---
# Source: hostcap/templates/agent-policy.yaml
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: hostcap-agent
  labels:
    app.kubernetes.io/name: hostcap
    app.kubernetes.io/component: agent
    app.kubernetes.io/version: "0.2.0"
  annotations:
    argocd.argoproj.io/sync-wave: "-1"
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], operations: [UPDATE], resources: [nodes]}
  matchConditions:
    - name: is-agent
      expression: request.userInfo.username == 'system:serviceaccount:hostcap:hostcap-agent'
  variables:
    - name: takesOver
      expression: "false"
    - name: old_labels
      expression: oldObject.metadata.?labels.orValue({})
    - name: new_labels
      expression: object.metadata.?labels.orValue({})
    # The keys outside hostcap.io that are added, changed or removed.
    - name: other_labels
      expression: >-
        (variables.new_labels.filter(k, !(k in variables.old_labels)) +
        variables.old_labels.filter(k, variables.new_labels[?k] != variables.old_labels[?k]))
        .filter(k, !k.startsWith('hostcap.io/'))
    - name: old_annotations
      expression: oldObject.metadata.?annotations.orValue({})
    - name: new_annotations
      expression: object.metadata.?annotations.orValue({})
    # The keys outside hostcap.io that are added, changed or removed.
    - name: other_annotations
      expression: >-
        (variables.new_annotations.filter(k, !(k in variables.old_annotations)) +
        variables.old_annotations.filter(k, variables.new_annotations[?k] != variables.old_annotations[?k]))
        .filter(k, !k.startsWith('hostcap.io/'))
    - name: hasHandler
      expression: "'kubevirt.io/schedulable' in variables.old_labels"
    - name: refusedLabels
      expression: >-
        variables.other_labels.filter(k, !(
          (!variables.hasHandler && k in ['kubevirt.io/cpumanager', 'kubevirt.io/ksm-enabled']) ||
          (!variables.hasHandler || variables.takesOver) && (
            k.contains('/') && k.split('/')[0] in [
              'cpu-feature.node.kubevirt.io', 'cpu-model.node.kubevirt.io',
              'cpu-model-migration.node.kubevirt.io', 'cpu-timer.node.kubevirt.io',
              'cpu-vendor.node.kubevirt.io', 'host-model-cpu.node.kubevirt.io',
              'host-model-required-features.node.kubevirt.io', 'hyperv.node.kubevirt.io',
              'machine-type.node.kubevirt.io'] ||
            k in [
              'kubevirt.io/realtime', 'kubevirt.io/s390-pv', 'kubevirt.io/sev', 'kubevirt.io/sev-es',
              'kubevirt.io/sev-snp', 'kubevirt.io/tdx', 'node-labeller.kubevirt.io/obsolete-host-model'])))
    # An agent that no longer takes over may still undo it.
    - name: refusedAnnotations
      expression: >-
        variables.other_annotations.filter(k, !(
          k == 'node-labeller.kubevirt.io/skip-node' && (variables.takesOver ||
            'hostcap.io/taken-over' in variables.old_annotations && !(k in variables.new_annotations))))
  validations:
    - expression: >-
        request.userInfo.?extra[?'authentication.kubernetes.io/node-name'].orValue([]) == [object.metadata.name]
      message: an agent may change only the Node that its pod runs on
      reason: Forbidden
    - expression: >-
        object.?spec == oldObject.?spec &&
        object.metadata.?finalizers == oldObject.metadata.?finalizers &&
        object.metadata.?ownerReferences == oldObject.metadata.?ownerReferences
      message: an agent may change only labels and annotations
      reason: Forbidden
    - expression: size(variables.refusedLabels) == 0
      messageExpression: "'an agent may not change the label ' + variables.refusedLabels[0]"
      reason: Forbidden
    - expression: size(variables.refusedAnnotations) == 0
      messageExpression: "'an agent may not change the annotation ' + variables.refusedAnnotations[0]"
      reason: Forbidden
    - expression: >-
        variables.takesOver || 'hostcap.io/taken-over' in variables.old_annotations ||
        !('hostcap.io/taken-over' in variables.new_annotations)
      message: an agent may not take over unless the chart's agent.takeOver is set
      reason: Forbidden
---
# Source: hostcap/templates/controller-policy.yaml
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: hostcap-controller
  labels:
    app.kubernetes.io/name: hostcap
    app.kubernetes.io/component: controller
    app.kubernetes.io/version: "0.2.0"
  annotations:
    argocd.argoproj.io/sync-wave: "-1"
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - {apiGroups: [apiextensions.k8s.io], apiVersions: [v1], operations: [CREATE], resources: [customresourcedefinitions]}
  matchConditions:
    - name: is-controller
      expression: request.userInfo.username == 'system:serviceaccount:hostcap:hostcap-controller'
  validations:
    - expression: request.name == 'virtualmachineclasses.virtualization.deckhouse.io'
      message: the controller may create only the CRD of VirtualMachineClass
      reason: Forbidden
---
# Source: hostcap/templates/agent-policy.yaml
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: hostcap-agent
  labels:
    app.kubernetes.io/name: hostcap
    app.kubernetes.io/component: agent
    app.kubernetes.io/version: "0.2.0"
  annotations:
    argocd.argoproj.io/sync-wave: "-1"
spec:
  policyName: hostcap-agent
  validationActions: [Deny]
---
# Source: hostcap/templates/controller-policy.yaml
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: hostcap-controller
  labels:
    app.kubernetes.io/name: hostcap
    app.kubernetes.io/component: controller
    app.kubernetes.io/version: "0.2.0"
  annotations:
    argocd.argoproj.io/sync-wave: "-1"
spec:
  policyName: hostcap-controller
  validationActions: [Deny]
