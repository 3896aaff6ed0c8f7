{{- /* These exist only during `helm uninstall`, so the controller can never remove its own guard. */}}
{{- define "bootseal.hook" -}}
name: {{ .Release.Name }}-uninstall
labels: {{- include "bootseal.labels" . | nindent 2 }}
annotations:
  helm.sh/hook: pre-delete
  helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
{{- end }}
apiVersion: v1
kind: ServiceAccount
metadata:
  namespace: {{ .Release.Namespace }}
  {{- include "bootseal.hook" . | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {{- include "bootseal.hook" . | nindent 2 }}
rules:
  - apiGroups: [admissionregistration.k8s.io]
    resources: [mutatingwebhookconfigurations, validatingadmissionpolicybindings]
    resourceNames:
      {{- range list "" "-unlabelled" "-binding" "-binding-unlabelled" "-authority" "-authority-unlabelled" "-cas" }}
      - {{ print $.Release.Name . }}
      {{- end }}
    verbs: [delete]
  - apiGroups: [""]
    resources: [secrets]
    verbs: [list, patch]
  - apiGroups: [capi.bootseal]
    resources: [seals, sealvaults]
    verbs: [list, patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {{- include "bootseal.hook" . | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ .Release.Name }}-uninstall}
subjects:
  - {kind: ServiceAccount, name: {{ .Release.Name }}-uninstall, namespace: {{ .Release.Namespace }}}
---
apiVersion: batch/v1
kind: Job
metadata:
  namespace: {{ .Release.Namespace }}
  {{- include "bootseal.hook" . | nindent 2 }}
    helm.sh/hook-weight: "1"
spec:
  backoffLimit: 2
  template:
    spec:
      restartPolicy: Never
      serviceAccountName: {{ .Release.Name }}-uninstall
      {{- include "bootseal.pod" . | nindent 6 }}
      containers:
        - name: uninstall
          {{- include "bootseal.container" . | nindent 10 }}
          args: [uninstall, --admission={{ .Release.Name }}]
