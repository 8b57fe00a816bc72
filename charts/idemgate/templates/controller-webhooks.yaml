{{- /* The fields common to all webhooks. The controller writes caBundle. Takes (list $ NAME). */ -}}
{{- define "idemgate.controller.webhook" -}}
{{- $root := first . -}}
name: {{ last . }}.idemgate.io
admissionReviewVersions: [v1]
sideEffects: None
failurePolicy: Fail
timeoutSeconds: 10
clientConfig:
  service:
    name: {{ include "idemgate.name" $root }}-controller
    namespace: {{ quote $root.Release.Namespace }}
    path: /{{ last . }}
{{- end -}}

{{- if .Values.controller.enabled }}
{{- $metadata := omit (include "idemgate.metadata" (list . "-controller") | fromYaml) "namespace" }}
# The API server calls mutating webhooks in the order of their configurations' names, so this one precedes Istio's.
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingWebhookConfiguration
metadata: {{ toJson $metadata }}
webhooks:
  # While the controller is unavailable, labelled pods are refused and no other pod is affected.
  - {{- include "idemgate.controller.webhook" (list . "inject") | nindent 4 }}
    objectSelector:
      matchExpressions:
        - {key: idemgate.io/inject, operator: Exists}
    rules:
      - {apiGroups: [""], apiVersions: [v1], resources: [pods], operations: [CREATE]}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingWebhookConfiguration
metadata: {{ toJson $metadata }}
webhooks:
  - {{- include "idemgate.controller.webhook" (list . "policies") | nindent 4 }}
    rules:
      - {apiGroups: [idemgate.io], apiVersions: [v1alpha1], resources: [idempotencypolicies], operations: [CREATE, UPDATE, DELETE]}
  - {{- include "idemgate.controller.webhook" (list . "requirements") | nindent 4 }}
    rules:
      - {apiGroups: [idemgate.io], apiVersions: [v1alpha1], resources: [idempotencyrequirements], operations: [CREATE, UPDATE]}
  - {{- include "idemgate.controller.webhook" (list . "istio-pods") | nindent 4 }}
    objectSelector:
      matchLabels: {idemgate.io/inject: istio}
    rules:
      - {apiGroups: [""], apiVersions: [v1], resources: [pods], operations: [CREATE]}
  {{- if .Values.envoyGateway.enabled }}
  - {{- include "idemgate.controller.webhook" (list . "extensions") | nindent 4 }}
    matchConditions:
      - name: not-the-controller
        expression: {{ printf "request.userInfo.username != 'system:serviceaccount:%s:%s'" .Release.Namespace $metadata.name | quote }}
    rules:
      - {apiGroups: [gateway.envoyproxy.io], apiVersions: ["*"], resources: [envoyextensionpolicies], operations: [CREATE, UPDATE, DELETE]}
  {{- end }}
{{- end }}
