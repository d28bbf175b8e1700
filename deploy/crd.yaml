apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: virtualmachineclasses.virtualization.deckhouse.io
spec:
  group: virtualization.deckhouse.io
  names:
    categories:
    - virtualization-cluster
    kind: VirtualMachineClass
    listKind: VirtualMachineClassList
    plural: virtualmachineclasses
    shortNames:
    - vmc
    - vmclass
    singular: virtualmachineclass
  scope: Cluster
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.phase
      name: Phase
      type: string
    - jsonPath: .spec.cpu.type
      name: Type
      type: string
    - jsonPath: .*['cpu.model','cpuModel.name']
      name: Model
      type: string
    - jsonPath: .status.conditions[?(@.type=="MigrationSafe")].status
      name: MigrationSafe
      type: string
    - jsonPath: >-
        .metadata.annotations.virtualmachineclass\.virtualization\.deckhouse\.io/is-default-class
      name: IsDefault
      type: string
    - jsonPath: .status.conditions[?(@.type=="Schedulable")].status
      name: Schedulable
      priority: 1
      type: string
    - jsonPath: .status.conditions[?(@.type=="Drifted")].status
      name: Drifted
      priority: 1
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1alpha3
    schema:
      openAPIV3Schema:
        description: >-
          The CPU, the placement and the allowed sizes that a group of virtual machines
          share.
        properties:
          spec:
            description: The CPU, the placement and the allowed sizes of the class's VMs.
            properties:
              cpu:
                description: The virtual CPU. It cannot be changed.
                properties:
                  discovery:
                    description: For type Discovery.
                    properties:
                      nodeSelector:
                        description: >-
                          The nodes whose features are intersected. Empty means all. It does not limit
                          placement.
                        properties:
                          matchExpressions:
                            description: Conditions on labels that must all hold.
                            items:
                              description: A condition on one label.
                              properties:
                                key:
                                  description: The key of the label to test.
                                  type: string
                                operator:
                                  description: >-
                                    In, NotIn, Exists or DoesNotExist. Gt and Lt compare integers, and are allowed
                                    in a class's spec.nodeSelector but not in its discovery selector.
                                  type: string
                                values:
                                  description: >-
                                    At least one for In and NotIn, none for Exists and DoesNotExist, one integer
                                    for Gt and Lt.
                                  items:
                                    type: string
                                  type: array
                              required:
                              - key
                              - operator
                              type: object
                            type: array
                          matchLabels:
                            additionalProperties:
                              type: string
                            description: Labels that must all be present, each with exactly this value.
                            type: object
                        type: object
                    type: object
                  features:
                    description: "For type Features: what a node must offer."
                    items:
                      type: string
                    minItems: 1
                    type: array
                  model:
                    description: "For type Model: libvirt's name of the model."
                    minLength: 1
                    type: string
                  type:
                    description: >-
                      Host is host-model, and HostPassthrough is host-passthrough. Discovery takes
                      what a pool of nodes has in common, Model names a model, and Features lists
                      features.
                    enum:
                    - Host
                    - HostPassthrough
                    - Discovery
                    - Model
                    - Features
                    type: string
                required:
                - type
                type: object
                x-kubernetes-validations:
                - message: cpu cannot be changed; create another class
                  rule: self == oldSelf
                - fieldPath: .model
                  message: it is required for type Model, and not allowed otherwise
                  rule: has(self.model) == (self.type == 'Model')
                - fieldPath: .features
                  message: it is required for type Features, and not allowed otherwise
                  rule: has(self.features) == (self.type == 'Features')
                - fieldPath: .discovery
                  message: it is allowed only for type Discovery
                  rule: "!has(self.discovery) || self.type == 'Discovery'"
              nodeSelector:
                description: The nodes that the VMs may run on. Empty means any.
                properties:
                  matchExpressions:
                    description: Conditions on labels that must all hold.
                    items:
                      description: A condition on one label.
                      properties:
                        key:
                          description: The key of the label to test.
                          type: string
                        operator:
                          description: >-
                            In, NotIn, Exists or DoesNotExist. Gt and Lt compare integers, and are allowed
                            in a class's spec.nodeSelector but not in its discovery selector.
                          type: string
                        values:
                          description: >-
                            At least one for In and NotIn, none for Exists and DoesNotExist, one integer
                            for Gt and Lt.
                          items:
                            type: string
                          type: array
                      required:
                      - key
                      - operator
                      type: object
                    type: array
                  matchLabels:
                    additionalProperties:
                      type: string
                    description: Labels that must all be present, each with exactly this value.
                    type: object
                type: object
              sizingPolicies:
                description: >-
                  The allowed sizes, by ranges of cores that do not overlap. Empty allows any
                  size.
                items:
                  description: The sizes allowed for one range of cores.
                  properties:
                    coreFractions:
                      description: The allowed shares of each core. Empty allows any.
                      items:
                        maxLength: 4
                        pattern: ^([1-9][0-9]?|100)%$
                        type: string
                      type: array
                    cores:
                      description: The numbers of cores that the policy covers, both ends included.
                      properties:
                        max:
                          description: The most cores.
                          format: int32
                          maximum: 1024.0
                          minimum: 0.0
                          type: integer
                        min:
                          description: The fewest cores.
                          format: int32
                          minimum: 1.0
                          type: integer
                        step:
                          description: Steps count from min, and max is always allowed.
                          format: int32
                          minimum: 1.0
                          type: integer
                      required:
                      - min
                      - max
                      type: object
                      x-kubernetes-validations:
                      - message: max must be greater than min
                        rule: self.max > self.min
                      - message: max must be greater than step
                        rule: "!has(self.step) || self.max > self.step"
                    dedicatedCores:
                      description: The allowed values of a VM's dedicatedCpuPlacement. Empty allows both.
                      items:
                        type: boolean
                      type: array
                    defaultCoreFraction:
                      description: >-
                        The fraction of a VM that states none. Unset means Auto, or 100% if fractions
                        are listed.
                      maxLength: 4
                      pattern: ^(([1-9][0-9]?|100)%|Auto)$
                      type: string
                    memory:
                      description: The allowed memory. A bound or step of zero is the same as none.
                      properties:
                        max:
                          description: The most memory.
                          maxLength: 128
                          pattern: ^[+-]?([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?[0-9]{1,9})?$
                          x-kubernetes-int-or-string: true
                        min:
                          description: The least memory.
                          maxLength: 128
                          pattern: ^[+-]?([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?[0-9]{1,9})?$
                          x-kubernetes-int-or-string: true
                        perCore:
                          description: Bounds on the memory divided by the number of cores.
                          properties:
                            max:
                              description: The most memory.
                              maxLength: 128
                              pattern: ^[+-]?([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?[0-9]{1,9})?$
                              x-kubernetes-int-or-string: true
                            min:
                              description: The least memory.
                              maxLength: 128
                              pattern: ^[+-]?([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?[0-9]{1,9})?$
                              x-kubernetes-int-or-string: true
                          type: object
                        step:
                          description: >-
                            Steps count from min. They apply to the total if max is set, and per core if
                            perCore.max is.
                          maxLength: 128
                          pattern: ^[+-]?([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?[0-9]{1,9})?$
                          x-kubernetes-int-or-string: true
                      type: object
                  required:
                  - cores
                  type: object
                maxItems: 16
                type: array
              tolerations:
                description: Added to each VM's own tolerations.
                items:
                  description: A pod toleration.
                  properties:
                    effect:
                      description: "The effect to tolerate: NoSchedule, PreferNoSchedule or NoExecute. Empty means any."
                      type: string
                    key:
                      description: >-
                        The key of the taints to tolerate. Empty means any key, and needs the operator
                        Exists.
                      type: string
                    operator:
                      description: >-
                        Equal, the default, needs the taint to have the same value; Exists accepts any
                        value.
                      type: string
                    tolerationSeconds:
                      description: How long the pod may stay once a NoExecute taint appears. Unset means for ever.
                      format: int64
                      type: integer
                    value:
                      description: The value that the taint must have. Leave it empty with the operator Exists.
                      type: string
                  type: object
                type: array
            required:
            - cpu
            type: object
          status:
            description: What the cluster's nodes make of the class.
            properties:
              availableNodes:
                description: >-
                  The nodes that support the CPU and match the selector. Omitted for the host
                  types.
                items:
                  type: string
                type: array
              capacity:
                description: >-
                  The room that the class's nodes have now. It is there only while the VM watch
                  runs.
                properties:
                  largestVm:
                    description: The largest VM that one node has room for. Omitted if there is room for none.
                    properties:
                      cpu:
                        description: Its cores.
                        maxLength: 128
                        pattern: ^[+-]?([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?[0-9]{1,9})?$
                        x-kubernetes-int-or-string: true
                      memory:
                        description: Its guest's memory.
                        maxLength: 128
                        pattern: ^[+-]?([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?[0-9]{1,9})?$
                        x-kubernetes-int-or-string: true
                    required:
                    - cpu
                    - memory
                    type: object
                  survivesNodeFailure:
                    description: >-
                      Whether the VMs on the class's nodes can start again after any one node fails.
                      Omitted if that is not known.
                    type: boolean
                type: object
              conditions:
                description: What is in order and what is not.
                items:
                  description: A standard Kubernetes condition.
                  properties:
                    lastTransitionTime:
                      description: When the status or the reason last changed.
                      format: date-time
                      type: string
                    message:
                      description: The cause for people. It is empty where all is in order.
                      maxLength: 32768
                      type: string
                    observedGeneration:
                      description: The generation of the spec that the condition describes.
                      format: int64
                      type: integer
                    reason:
                      description: The cause in one word.
                      maxLength: 1024
                      minLength: 1
                      type: string
                    status:
                      description: Whether it holds.
                      enum:
                      - "True"
                      - "False"
                      - Unknown
                      type: string
                    type:
                      description: What the condition is about.
                      maxLength: 316
                      type: string
                  required:
                  - lastTransitionTime
                  - message
                  - reason
                  - status
                  - type
                  type: object
                type: array
              cpuFeatures:
                description: For types Discovery and Features.
                properties:
                  enabled:
                    description: What the guest gets.
                    items:
                      type: string
                    type: array
                  notEnabledCommon:
                    description: What all available nodes offer beyond that.
                    items:
                      type: string
                    type: array
                type: object
              cpuModel:
                description: "For types Discovery and Features: the guest's CPU as a named model and its differences."
                properties:
                  disable:
                    description: What the model has and the guest does not get.
                    items:
                      type: string
                    type: array
                  name:
                    description: As the nodes' cpu-model labels spell it.
                    type: string
                  optional:
                    description: >-
                      The mitigations that only one vendor's nodes have. The guest gets them on those
                      nodes.
                    items:
                      type: string
                    type: array
                  require:
                    description: What the guest gets beyond the model.
                    items:
                      type: string
                    type: array
                required:
                - name
                type: object
              maxAllocatableResources:
                additionalProperties:
                  maxLength: 128
                  pattern: ^[+-]?([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?[0-9]{1,9})?$
                  x-kubernetes-int-or-string: true
                description: The most allocatable cpu and memory of any of those nodes, each on its own.
                type: object
              observedGeneration:
                description: The generation of the spec that this status describes.
                format: int64
                type: integer
              phase:
                description: Ready once the class can be put on VMs.
                enum:
                - Pending
                - Ready
                - Terminating
                type: string
            required:
            - phase
            type: object
        required:
        - spec
        type: object
    served: true
    storage: true
    subresources:
      status: {}
