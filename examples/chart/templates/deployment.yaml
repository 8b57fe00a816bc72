{{- $idemgate := .Subcharts.idemgate -}}
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ quote .Release.Name }}
spec:
  replicas: {{ include "idemgate-policy.replicas" (list $idemgate .Values.replicas) }}
  selector:
    matchLabels:
      app: {{ quote .Release.Name }}
  template:
    metadata:
      labels:
        app: {{ quote .Release.Name }}
        {{- include "idemgate-policy.podLabels" $idemgate | nindent 8 }}
      annotations:
        {{- include "idemgate-policy.podAnnotations" $idemgate | nindent 8 }}
    spec:
      automountServiceAccountToken: false
      imagePullSecrets: {{ toJson $idemgate.Values.imagePullSecrets }}
      terminationGracePeriodSeconds: {{ include "idemgate-policy.terminationGracePeriodSeconds" $idemgate }}
      initContainers:
        {{- include "idemgate-policy.initContainers" $idemgate | nindent 8 }}
      containers:
        - name: service
          image: {{ quote .Values.image }}
          ports:
            - containerPort: {{ int $idemgate.Values.service.port }}
          lifecycle:
            {{- include "idemgate-policy.lifecycle" $idemgate | nindent 12 }}
          securityContext:
            {{- toYaml $idemgate.Values.securityContext | nindent 12 }}
          resources:
            requests: {cpu: 100m, memory: 64Mi}
            limits: {memory: 256Mi}
      volumes:
        {{- include "idemgate-policy.volumes" $idemgate | nindent 8 }}
