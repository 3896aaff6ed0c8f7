{{- define "bootseal.selector" -}}
app.kubernetes.io/name: bootseal
app.kubernetes.io/instance: {{ .Release.Name }}
app.kubernetes.io/component: controller
{{- end }}

{{- define "bootseal.labels" -}}
app.kubernetes.io/name: bootseal
app.kubernetes.io/instance: {{ .Release.Name }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end }}

{{- define "bootseal.metadata" -}}
name: {{ .Release.Name }}
namespace: {{ .Release.Namespace }}
labels: {{- include "bootseal.labels" . | nindent 2 }}
{{- end }}

{{- define "bootseal.clusterMetadata" -}}
name: {{ .Release.Name }}
labels: {{- include "bootseal.labels" . | nindent 2 }}
{{- end }}

{{/* What the controller's pod and the uninstall Job's have in common. */}}
{{- define "bootseal.pod" -}}
priorityClassName: {{ .Values.priorityClassName | quote }}
imagePullSecrets: {{ toJson .Values.imagePullSecrets }}
nodeSelector: {{ toJson .Values.nodeSelector }}
tolerations: {{ toJson .Values.tolerations }}
securityContext: {{ toJson .Values.podSecurityContext }}
{{- end }}

{{- define "bootseal.container" -}}
{{- with .Values.image -}}
image: "{{ required "set image.repository to where you pushed the controller's image" .repository }}{{ if .digest }}@{{ .digest }}{{ else }}:{{ .tag | default $.Chart.AppVersion }}{{ end }}"
imagePullPolicy: {{ .pullPolicy }}
{{- end }}
resources: {{ toJson .Values.resources }}
securityContext: {{ toJson .Values.securityContext }}
{{- end }}

{{/*
What the hold and the guard both look at: a bootstrap provider's Secret whose data someone other
than the controller changes, and the dry run by which the controller tests them.
*/}}
{{- define "bootseal.rules" -}}
- apiGroups: [""]
  apiVersions: [v1]
  resources: [secrets]
  operations: [CREATE, UPDATE]
  scope: Namespaced
- apiGroups: [capi.bootseal]
  apiVersions: [v1]
  resources: [seals]
  operations: [CREATE]
  scope: Namespaced
{{- end }}

{{/* AKS takes this field over, and Helm then fails to upgrade a chart that sets it, even to {}. */}}
{{- define "bootseal.namespaces" -}}
{{- with .Values.admission.namespaceSelector }}namespaceSelector: {{ toJson . }}{{ end }}
{{- end }}

{{- define "bootseal.conditions" -}}
- name: bootstrap-data-or-probe
  expression: >-
    request.resource.resource == 'seals' ? request.name == 'admission-probe' :
    request.userInfo.username != 'system:serviceaccount:{{ .Release.Namespace }}:{{ .Release.Name }}' &&
    has(object.metadata.ownerReferences) &&
    object.metadata.ownerReferences.exists(owner, owner.apiVersion.startsWith('bootstrap.cluster.x-k8s.io/')) &&
    has(object.data) && ('value' in object.data || 'bootseal-payload' in object.data) &&
    (oldObject == null || !has(oldObject.data) || oldObject.data != object.data)
{{- end }}

{{/* The arguments that the controller and the signer must agree on. */}}
{{- define "bootseal.allow" -}}
- --cloud={{ .Values.azure.cloud }}
{{- range .Values.allow.vaults }}
- {{ print "--allow-vault=" . | quote }}
{{- end }}
{{- range .Values.allow.subscriptions }}
- {{ print "--allow-subscription=" . | quote }}
{{- end }}
{{- range .Values.allow.agentURLs }}
- {{ print "--allow-agent-url=" . | quote }}
{{- end }}
{{- range .Values.exemptNamespaces }}
- {{ print "--exempt-namespace=" . | quote }}
{{- end }}
{{- range .Values.allow.caVaults }}
- {{ print "--allow-ca-vault=" . | quote }}
{{- end }}
{{- range .Values.allow.certificateNames }}
- {{ print "--allow-certificate-name=" . | quote }}
{{- end }}
{{- with (.Values.signer).principalID }}
- {{ print "--signer-principal=" . | quote }}
{{- end }}
{{- end }}

{{- define "bootseal.ofCluster" -}}
{{- $cluster := "object.metadata.?labels[?'cluster.x-k8s.io/cluster-name'].orValue('')" -}}
# A Cluster's labels cannot be read here, so the status lists those that are not selected.
- name: cluster-of-this-policy
  expression: >-
    has(params.spec.clusterName) && params.spec.clusterName != null ?
    {{ $cluster }} == params.spec.clusterName :
    !(has(params.status) && has(params.status.unselectedClusters) &&
    params.status.observedGeneration == params.metadata.generation &&
    {{ $cluster }} in params.status.unselectedClusters)
{{- end }}

{{- define "bootseal.signerSelector" -}}
app.kubernetes.io/name: bootseal
app.kubernetes.io/instance: {{ .Release.Name }}
app.kubernetes.io/component: signer
{{- end }}
