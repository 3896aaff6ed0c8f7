{{- if ne (empty .Values.admission.existingSecret) (empty .Values.admission.caBundle) }}
{{- fail "set both admission.existingSecret and admission.caBundle, or neither" }}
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
    failurePolicy: Fail
    # A refusal is recorded as an Event.
    sideEffects: NoneOnDryRun
    # Another webhook may write `value` after this one.
    reinvocationPolicy: IfNeeded
    timeoutSeconds: 15
    clientConfig:
      service:
        name: {{ .Release.Name }}
        namespace: {{ .Release.Namespace }}
        path: /hold
      {{- with .Values.admission.caBundle }}
      caBundle: {{ b64enc . }}
      {{- end }}
    namespaceSelector: {{ toJson .Values.admission.namespaceSelector }}
    rules: {{- include "bootseal.rules" . | nindent 6 }}
    matchConditions: {{- include "bootseal.conditions" . | nindent 6 }}
---
# The guard: runs in the API server, once for each SealPolicy of the namespace.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata: {{- include "bootseal.clusterMetadata" . | nindent 2 }}
spec:
  failurePolicy: Fail
  paramKind:
    apiVersion: capi.bootseal/v1
    kind: SealPolicy
  matchConstraints:
    namespaceSelector: {{ toJson .Values.admission.namespaceSelector }}
    # The API server fetches the policies before it evaluates a condition. Without this, no
    # Secret at all could be written if their definition were deleted.
    objectSelector:
      matchExpressions:
        - key: cluster.x-k8s.io/cluster-name
          operator: Exists
    resourceRules: {{- include "bootseal.rules" . | nindent 6 }}
  matchConditions:
    {{- include "bootseal.conditions" . | nindent 4 }}
    - name: cluster-of-this-policy
      expression: object.metadata.?labels[?'cluster.x-k8s.io/cluster-name'].orValue('') == params.spec.clusterName
  variables:
    - name: probe
      expression: request.resource.resource == 'seals'
  validations:
    # Secret data is base64 here. The prefix is the first 54 bytes of every stub.
    - expression: >-
        variables.probe || !('value' in object.data) ||
        object.data['value'].startsWith('{{ b64enc (trunc 54 "Content-Type: multipart/mixed; boundary=\"bootseal-stub\"") }}') ||
        (oldObject != null && has(oldObject.data) && 'value' in oldObject.data &&
        oldObject.data['value'] == object.data['value'])
      reason: Forbidden
      messageExpression: >-
        'SealPolicy ' + params.metadata.name +
        ' allows no plain bootstrap data in value, and the bootseal webhook did not hold it'
    - expression: "!variables.probe"
      messageExpression: >-
        has(object.metadata.annotations) && 'capi.bootseal/hold' in object.metadata.annotations ?
        'probe: held' : 'probe: not held'
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata: {{- include "bootseal.clusterMetadata" . | nindent 2 }}
spec:
  policyName: {{ .Release.Name }}
  validationActions: [Deny]
  paramRef:
    selector: {}
    parameterNotFoundAction: Allow
