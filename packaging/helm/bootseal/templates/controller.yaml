{{- $federated := eq .Values.azure.credential "workload-identity" }}
apiVersion: apps/v1
kind: Deployment
metadata: {{- include "bootseal.metadata" . | nindent 2 }}
spec:
  replicas: {{ .Values.replicas }}
  strategy:
    rollingUpdate: {maxUnavailable: 0, maxSurge: 1}
  selector:
    matchLabels: {{- include "bootseal.selector" . | nindent 6 }}
  template:
    metadata:
      annotations: {{ toJson .Values.podAnnotations }}
      labels:
        {{- include "bootseal.selector" . | nindent 8 }}
        {{- with .Values.podLabels }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
    spec:
      serviceAccountName: {{ .Release.Name }}
      # Kubernetes would otherwise set BOOTSEAL_* variables for the Service.
      enableServiceLinks: false
      {{- include "bootseal.pod" . | nindent 6 }}
      {{- if .Values.affinity }}
      affinity: {{ toJson .Values.affinity }}
      {{- else }}
      affinity:
        podAntiAffinity:
          preferredDuringSchedulingIgnoredDuringExecution:
            - weight: 100
              podAffinityTerm:
                topologyKey: kubernetes.io/hostname
                labelSelector:
                  matchLabels: {{- include "bootseal.selector" . | nindent 20 }}
      {{- end }}
      containers:
        - name: controller
          {{- include "bootseal.container" . | nindent 10 }}
          args:
            - run
            - --certificates=/certificates
            - "--webhook-address={{ .Values.listenAddress }}:9443"
            - "--health-address={{ .Values.listenAddress }}:8080"
            - --lease={{ .Release.Name }}
            - --credential={{ .Values.azure.credential }}
            {{- include "bootseal.allow" . | nindent 12 }}
            {{- range .Values.extraArgs }}
            - {{ quote . }}
            {{- end }}
          env:
            {{- with .Values.azure.clientID }}
            - {name: AZURE_CLIENT_ID, value: {{ quote . }}}
            {{- end }}
            {{- with .Values.azure.tenantID }}
            - {name: AZURE_TENANT_ID, value: {{ quote . }}}
            {{- end }}
            {{- if $federated }}
            - {name: AZURE_FEDERATED_TOKEN_FILE, value: /azure/token}
            {{- end }}
            {{- range .Values.extraEnv }}
            - {{ toJson . }}
            {{- end }}
          {{- with .Values.azure.existingSecret }}
          envFrom:
            - secretRef: {name: {{ quote . }}}
          {{- end }}
          ports:
            - {name: webhook, containerPort: 9443}
            - {name: metrics, containerPort: 8080}
          livenessProbe:
            httpGet: {path: /healthz, port: metrics}
            timeoutSeconds: 5
          readinessProbe:
            httpGet: {path: /readyz, port: metrics}
            periodSeconds: 5
            timeoutSeconds: 5
          volumeMounts:
            - {name: certificates, mountPath: /certificates, readOnly: true}
            {{- if $federated }}
            - {name: azure-token, mountPath: /azure, readOnly: true}
            {{- end }}
            {{- range .Values.extraVolumeMounts }}
            - {{ toJson . }}
            {{- end }}
      volumes:
        - name: certificates
          secret:
            secretName: {{ .Values.admission.existingSecret | default (print .Release.Name "-webhook") }}
        {{- if $federated }}
        # As CAPZ does, so that no workload identity webhook is needed.
        - name: azure-token
          projected:
            sources:
              - serviceAccountToken: {audience: "api://AzureADTokenExchange", expirationSeconds: 3600, path: token}
        {{- end }}
        {{- range .Values.extraVolumes }}
        - {{ toJson . }}
        {{- end }}
---
apiVersion: v1
kind: Service
metadata: {{- include "bootseal.metadata" . | nindent 2 }}
spec:
  selector: {{- include "bootseal.selector" . | nindent 4 }}
  ports:
    - {name: webhook, port: 443, targetPort: webhook}
    - {name: metrics, port: 8080, targetPort: metrics}
{{- if gt (int .Values.replicas) 1 }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {{- include "bootseal.metadata" . | nindent 2 }}
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {{- include "bootseal.selector" . | nindent 6 }}
{{- end }}
