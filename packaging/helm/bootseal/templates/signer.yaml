{{- if .Values.allow.caVaults }}
{{- $name := print .Release.Name "-signer" }}
{{- if or (not .Values.signer.clientID) (eq .Values.signer.clientID .Values.azure.clientID) }}
{{- fail "allow.caVaults needs signer.clientID, and it must not be the controller's" }}
{{- end }}
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace }}
  labels: {{- include "bootseal.labels" . | nindent 4 }}
spec:
  replicas: {{ .Values.signer.replicas }}
  selector:
    matchLabels: {{- include "bootseal.signerSelector" . | nindent 6 }}
  template:
    metadata:
      annotations: {{ toJson .Values.podAnnotations }}
      labels:
        {{- include "bootseal.signerSelector" . | nindent 8 }}
        {{- with .Values.podLabels }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
    spec:
      serviceAccountName: {{ $name }}
      enableServiceLinks: false
      {{- include "bootseal.pod" . | nindent 6 }}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {{- include "bootseal.signerSelector" . | nindent 14 }}
      containers:
        - name: signer
          {{- include "bootseal.container" . | nindent 10 }}
          args:
            - sign
            - "--health-address={{ .Values.listenAddress }}:8080"
            - --lease={{ $name }}
            # The controller could read a password in a Secret, and every pod a node's identity.
            - --credential=workload-identity
            {{- include "bootseal.allow" . | nindent 12 }}
            {{- range .Values.signer.extraArgs }}
            - {{ quote . }}
            {{- end }}
          env:
            {{- range .Values.extraEnv }}
            {{- if not (has .name (list "AZURE_CLIENT_ID" "AZURE_FEDERATED_TOKEN_FILE")) }}
            - {{ toJson . }}
            {{- end }}
            {{- end }}
            {{- with .Values.azure.tenantID }}
            - {name: AZURE_TENANT_ID, value: {{ quote . }}}
            {{- end }}
            - {name: AZURE_CLIENT_ID, value: {{ quote .Values.signer.clientID }}}
            - {name: AZURE_FEDERATED_TOKEN_FILE, value: /azure/token}
          ports:
            - {name: metrics, containerPort: 8080}
          livenessProbe:
            httpGet: {path: /healthz, port: metrics}
            timeoutSeconds: 5
          readinessProbe:
            httpGet: {path: /readyz, port: metrics}
            timeoutSeconds: 5
          volumeMounts:
            - {name: azure-token, mountPath: /azure, readOnly: true}
            {{- range .Values.extraVolumeMounts }}
            - {{ toJson . }}
            {{- end }}
      volumes:
        - name: azure-token
          projected:
            sources:
              - serviceAccountToken: {audience: "api://AzureADTokenExchange", expirationSeconds: 3600, path: token}
        {{- range .Values.extraVolumes }}
        - {{ toJson . }}
        {{- end }}
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace }}
  labels: {{- include "bootseal.labels" . | nindent 4 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ $name }}
  labels: {{- include "bootseal.labels" . | nindent 4 }}
rules:
  - apiGroups: [""]
    resources: [secrets]
    verbs: [get, list, watch, create, patch]
  - apiGroups: [cluster.x-k8s.io]
    resources: [clusters, machines, machinepools]
    verbs: [list, watch]
  - apiGroups: [infrastructure.cluster.x-k8s.io]
    resources: [azuremachines, azuremachinepools]
    verbs: [list, watch]
  - apiGroups: [bootstrap.cluster.x-k8s.io]
    resources: [kubeadmconfigs]
    verbs: [get]
  - apiGroups: [controlplane.cluster.x-k8s.io]
    resources: [kubeadmcontrolplanes]
    verbs: [get]
  - apiGroups: [capi.bootseal]
    resources: [sealpolicies, sealbindings, sealvaults]
    verbs: [list, watch]
  - apiGroups: [capi.bootseal]
    resources: [seals]
    verbs: [get, list, watch, patch]
  - apiGroups: [capi.bootseal]
    resources: [sealauthorities, sealauthorities/status]
    verbs: [get, list, watch, create, patch, delete]
  - apiGroups: [events.k8s.io]
    resources: [events]
    verbs: [create, patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: {{ $name }}
  labels: {{- include "bootseal.labels" . | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ $name }}}
subjects:
  - {kind: ServiceAccount, name: {{ $name }}, namespace: {{ .Release.Namespace }}}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace }}
  labels: {{- include "bootseal.labels" . | nindent 4 }}
rules:
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [create]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [{{ $name }}]
    verbs: [get, update]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace }}
  labels: {{- include "bootseal.labels" . | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ $name }}}
subjects:
  - {kind: ServiceAccount, name: {{ $name }}, namespace: {{ .Release.Namespace }}}
{{- end }}
