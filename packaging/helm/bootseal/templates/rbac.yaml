apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "bootseal.metadata" . | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {{- include "bootseal.clusterMetadata" . | nindent 2 }}
rules:
  # RBAC cannot pick Secrets by label or owner.
  - apiGroups: [""]
    resources: [secrets]
    verbs: [get, list, watch, patch]
  - apiGroups: [cluster.x-k8s.io]
    resources: [clusters, machines, machinepools]
    verbs: [get, list, watch]
  # The patch is one annotation, which ends CAPZ's back-off after a long hold.
  - apiGroups: [infrastructure.cluster.x-k8s.io]
    resources: [azuremachines, azuremachinepools]
    verbs: [get, list, watch, patch]
  - apiGroups: [capi.bootseal]
    resources: [sealpolicies, sealauthorities]
    verbs: [list, watch]
  - apiGroups: [capi.bootseal]
    resources: [sealpolicies/status]
    verbs: [patch]
  - apiGroups: [capi.bootseal]
    resources: [seals, sealvaults]
    verbs: [get, list, watch, create, patch, delete]
  # It cannot delete one, and so cannot return a cluster to plain bootstrap data.
  - apiGroups: [capi.bootseal]
    resources: [sealbindings]
    verbs: [list, watch, create]
  - apiGroups: [events.k8s.io]
    resources: [events]
    verbs: [create, patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {{- include "bootseal.clusterMetadata" . | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ .Release.Name }}}
subjects:
  - {kind: ServiceAccount, name: {{ .Release.Name }}, namespace: {{ .Release.Namespace }}}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {{- include "bootseal.metadata" . | nindent 2 }}
rules:
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [create]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [{{ .Release.Name }}]
    verbs: [get, update]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {{- include "bootseal.metadata" . | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ .Release.Name }}}
subjects:
  - {kind: ServiceAccount, name: {{ .Release.Name }}, namespace: {{ .Release.Namespace }}}
