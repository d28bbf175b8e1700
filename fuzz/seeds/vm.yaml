apiVersion: kubevirt.io/v1
kind: VirtualMachine
metadata: {name: web, namespace: shop}
spec:
  template:
    spec:
      nodeSelector: {zone: a}
      domain:
        cpu: {model: EPYC, cores: 2, features: [{name: aes, policy: require}]}
        memory: {guest: 4Gi, hugepages: {pageSize: 2Mi}}
        devices: {}
