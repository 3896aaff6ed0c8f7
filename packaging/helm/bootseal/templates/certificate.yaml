{{- if not .Values.admission.existingSecret }}
apiVersion: cert-manager.io/v1
kind: Issuer
metadata: {{- include "bootseal.metadata" . | nindent 2 }}
spec:
  selfSigned: {}
---
apiVersion: cert-manager.io/v1
kind: Certificate
metadata: {{- include "bootseal.metadata" . | nindent 2 }}
spec:
  secretName: {{ .Release.Name }}-webhook
  dnsNames:
    - {{ .Release.Name }}.{{ .Release.Namespace }}.svc
  issuerRef:
    kind: Issuer
    name: {{ .Release.Name }}
{{- end }}
