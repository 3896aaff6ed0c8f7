{{- if ne (empty .Values.admission.existingSecret) (empty .Values.admission.caBundle) }}
{{- fail "set both admission.existingSecret and admission.caBundle, or neither" }}
{{- end }}
{{- if and .Release.IsUpgrade (not (.Capabilities.APIVersions.Has "capi.bootseal/v1/SealAuthority")) }}
{{- fail "apply the chart's crds folder first: without all its kinds, the guard would refuse every cluster's Secrets" }}
{{- end }}
# The hold: moves each payload out of `value` before any provider can read it.
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingWebhookConfiguration
metadata:
  {{- include "bootseal.clusterMetadata" . | nindent 2 }}
  {{- if not .Values.admission.existingSecret }}
  annotations:
    cert-manager.io/inject-ca-from: {{ .Release.Namespace }}/{{ .Release.Name }}
  {{- end }}
webhooks:
  - name: hold.capi.bootseal
    admissionReviewVersions: [v1]
    # The guards below fail closed, and only for the clusters that a policy can select.
    failurePolicy: Ignore
    sideEffects: None
    # Another webhook may write `value` after this one.
    reinvocationPolicy: IfNeeded
    timeoutSeconds: 5
    clientConfig:
      service:
        name: {{ .Release.Name }}
        namespace: {{ .Release.Namespace }}
        path: /hold
      {{- with .Values.admission.caBundle }}
      caBundle: {{ b64enc . }}
      {{- end }}
    {{- include "bootseal.namespaces" . | nindent 4 }}
    rules: {{- include "bootseal.rules" . | nindent 6 }}
    matchConditions: {{- include "bootseal.conditions" . | nindent 6 }}
{{- /*
The guards run in the API server, once for each SealPolicy, SealBinding and SealAuthority of the namespace.

It fetches those before it evaluates a condition, so a guard that fails closed needs an object
selector: without one, no Secret at all could be written if their definition were deleted. The
few bootstrap Secrets that lack their cluster's label have guards of their own, which ignore errors.
*/}}
{{- range $suffix, $kind := dict "" "SealPolicy" "-binding" "SealBinding" "-authority" "SealAuthority" }}
{{- range $labelled := list true false }}
{{- $name := print $.Release.Name $suffix (ternary "" "-unlabelled" $labelled) }}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: {{ $name }}
  labels: {{- include "bootseal.labels" $ | nindent 4 }}
spec:
  failurePolicy: {{ ternary "Fail" "Ignore" $labelled }}
  paramKind:
    apiVersion: capi.bootseal/v1
    kind: {{ $kind }}
  matchConstraints:
    {{- include "bootseal.namespaces" $ | nindent 4 }}
    objectSelector:
      matchExpressions:
        - key: cluster.x-k8s.io/cluster-name
          operator: {{ ternary "Exists" "DoesNotExist" $labelled }}
    resourceRules: {{- include "bootseal.rules" $ | nindent 6 }}
  matchConditions:
    {{- include "bootseal.conditions" $ | nindent 4 }}
    {{- if eq $kind "SealPolicy" }}
    - name: in-force
      expression: "!has(params.spec.dryRun) || !params.spec.dryRun"
    {{- else }}
    - name: no-probe
      expression: request.resource.resource != 'seals'
    {{- end }}
    {{- if $labelled }}
    {{- include "bootseal.ofCluster" $ | nindent 4 }}
    {{- else }}
    - name: unlabelled
      expression: "!has(object.metadata.labels) || !('cluster.x-k8s.io/cluster-name' in object.metadata.labels)"
    {{- end }}
  variables:
    - name: probe
      expression: request.resource.resource == 'seals'
    # Secret data is base64 here. These are the first bytes of every stub, for cloud-init and for
    # Ignition, in whole groups of three.
    - name: starts
      expression: >-
        ['{{ b64enc (trunc 54 "Content-Type: multipart/mixed; boundary=\"bootseal-stub\"") }}',
        '{{ b64enc `{"storage":{"files":[{"path":"/etc/bootseal/ignition/ticket"` }}']
  validations:
    # A Secret that is plain already may stay so, or a new policy would stop a live pool.
    - expression: >-
        variables.probe || !('value' in object.data) ||
        variables.starts.exists(start, object.data['value'].startsWith(start)) ||
        (oldObject != null && has(oldObject.data) && 'value' in oldObject.data &&
        size(oldObject.data['value']) > 0 &&
        !variables.starts.exists(start, oldObject.data['value'].startsWith(start)))
      reason: Forbidden
      messageExpression: >-
        '{{ $kind }} ' + params.metadata.name +
        ' allows no plain bootstrap data in value, and the bootseal webhook did not hold it'
    - expression: "!variables.probe"
      messageExpression: >-
        has(object.metadata.annotations) && 'capi.bootseal/hold' in object.metadata.annotations ?
        'probe: held' : 'probe: not held'
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: {{ $name }}
  labels: {{- include "bootseal.labels" $ | nindent 4 }}
spec:
  policyName: {{ $name }}
  validationActions: [Deny]
  paramRef:
    selector: {}
    parameterNotFoundAction: Allow
{{- end }}
{{- end }}
---
# Cluster API makes CAs of its own for a cluster that has none yet. Those have its type, and the
# signer's have not, so clusterctl can still move them.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: {{ .Release.Name }}-cas
  labels: {{- include "bootseal.labels" . | nindent 4 }}
spec:
  failurePolicy: Fail
  paramKind:
    apiVersion: capi.bootseal/v1
    kind: SealPolicy
  matchConstraints:
    {{- include "bootseal.namespaces" . | nindent 4 }}
    objectSelector:
      matchExpressions:
        - {key: cluster.x-k8s.io/cluster-name, operator: Exists}
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], resources: [secrets], operations: [CREATE], scope: Namespaced}
  matchConditions:
    - name: external-ca
      expression: "has(params.spec.externalCA) && (!has(params.spec.dryRun) || !params.spec.dryRun)"
    {{- include "bootseal.ofCluster" . | nindent 4 }}
  validations:
    - expression: >-
        !has(object.type) || object.type != 'cluster.x-k8s.io/secret' || !['-ca', '-etcd', '-proxy'].exists(end,
        object.metadata.name == object.metadata.labels['cluster.x-k8s.io/cluster-name'] + end)
      reason: Forbidden
      messageExpression: >-
        'SealPolicy ' + params.metadata.name + ' keeps the CA keys in Key Vault, so the bootseal signer makes this Secret; see the SealAuthority'
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: {{ .Release.Name }}-cas
  labels: {{- include "bootseal.labels" . | nindent 4 }}
spec:
  policyName: {{ .Release.Name }}-cas
  validationActions: [Deny]
  paramRef:
    selector: {}
    parameterNotFoundAction: Allow
