image:
  # Where you pushed the image that packaging/build-image makes. Required.
  repository: ""
  # By default the chart's appVersion.
  tag: ""
  # Takes the place of the tag.
  digest: ""
  pullPolicy: IfNotPresent
imagePullSecrets: []

# What a SealPolicy may ask for. Entries match exactly, and an empty list allows nothing.
allow:
  # Names or URLs of existing vaults.
  vaults: []
  # Subscriptions in which the controller may make vaults.
  subscriptions: []
  # Where machines may download the agent from.
  agentURLs: []
  # Vaults in which a cluster's CA keys may be made. With any, the signer is installed.
  caVaults: []
  # What may be in a control plane's certificates: addresses, ranges and DNS names. In a name, *
  # stands for any part of one label, and {namespace} and {cluster} for the tenant's own.
  certificateNames: []

# Namespaces in which every machine is exempt.
exemptNamespaces: []

azure:
  # workload-identity, client-secret or managed-identity.
  credential: workload-identity
  clientID: ""
  tenantID: ""
  # public, usgov or china.
  cloud: public
  # A Secret of further variables, such as AZURE_CLIENT_SECRET.
  existingSecret: ""

# It signs with the keys in allow.caVaults, under a federated identity of its own.
# See docs/external-ca.md.
signer:
  clientID: ""
  # Needed only for policies with vault.create.
  principalID: ""
  replicas: 2
  # See `bootseal-controller sign --help`.
  extraArgs: []

admission:
  # The namespaces in which policies take effect; by default all.
  namespaceSelector: {}
  # Without these two, cert-manager issues the webhook's certificate.
  # A kubernetes.io/tls Secret for <release>.<namespace>.svc.
  existingSecret: ""
  # The PEM of its CA.
  caBundle: ""

# While no replica answers, a cluster that a policy can select gets no new bootstrap Secret.
replicas: 2
priorityClassName: system-cluster-critical
nodeSelector:
  kubernetes.io/os: linux
tolerations:
  - key: node-role.kubernetes.io/control-plane
    effect: NoSchedule
# By default the replicas prefer different nodes.
affinity: {}
podAnnotations: {}
podLabels: {}

resources:
  requests:
    cpu: 20m
    memory: 64Mi
  limits:
    memory: 512Mi

podSecurityContext:
  runAsNonRoot: true
  runAsUser: 65532
  runAsGroup: 65532
  seccompProfile:
    type: RuntimeDefault
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities:
    drop: [ALL]

# "[::]" in a cluster that has only IPv6.
listenAddress: 0.0.0.0
# See `bootseal-controller run --help`.
extraArgs: []
extraEnv: []
extraVolumes: []
extraVolumeMounts: []
