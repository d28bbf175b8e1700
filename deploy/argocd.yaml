# An Argo CD Application for the chart. Replace the two places that say registry.example.
#
# Argo CD syncs it in this order: the admission policies; the agent and the controller, which
# installs the CRD; and, once those are healthy, a Job that applies the classes.
apiVersion: argoproj.io/v1alpha1
kind: Application
metadata:
  name: hostcap
  namespace: argocd
spec:
  project: default
  source:
    repoURL: registry.example/charts
    chart: hostcap
    targetRevision: 0.2.0
    helm:
      valuesObject:
        image:
          repository: registry.example/hostcap
        classes:
          - name: generic
            spec:
              cpu: {type: Discovery}
  destination:
    server: https://kubernetes.default.svc
    namespace: hostcap
  syncPolicy:
    managedNamespaceMetadata:
      labels:
        pod-security.kubernetes.io/enforce: privileged
    syncOptions:
      - CreateNamespace=true
      - ServerSideApply=true
  # The controller writes these fields.
  ignoreDifferences:
    - group: admissionregistration.k8s.io
      kind: ValidatingWebhookConfiguration
      jqPathExpressions: [".webhooks[]?.clientConfig.caBundle", ".webhooks[]?.rules"]
    - group: admissionregistration.k8s.io
      kind: MutatingWebhookConfiguration
      jqPathExpressions: [".webhooks[]?.clientConfig.caBundle"]
