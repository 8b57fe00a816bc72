{{- if .Values.controller.enabled }}
{{- $name := printf "%s-controller" (include "idemgate.name" .) }}
{{- $metadata := include "idemgate.metadata" (list . "-controller") | fromYaml }}
apiVersion: v1
kind: ServiceAccount
metadata: {{ toJson $metadata }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {{ omit $metadata "namespace" | toJson }}
rules:
  - apiGroups: [idemgate.io]
    resources: [idempotencypolicies, idempotencyrequirements]
    verbs: [get, list, watch]
  - apiGroups: [idemgate.io]
    resources: [idempotencypolicies/status, idempotencyrequirements/status]
    verbs: [update]
  - apiGroups: [""]
    resources: [namespaces, services, pods]
    verbs: [get, list, watch]
  # The status subresource can change a pod's annotations, but not its containers.
  - apiGroups: [""]
    resources: [pods/status]
    verbs: [patch]
  - apiGroups: [""]
    resources: [configmaps]
    verbs: [get, list, watch, create, update]
  # Server-side apply names the object that it creates, so create is limited to this name too.
  - apiGroups: [""]
    resources: [secrets]
    resourceNames: [{{ quote .Values.store.secret.name }}]
    verbs: [get, list, watch, create, patch]
  - apiGroups: [admissionregistration.k8s.io]
    resources: [mutatingwebhookconfigurations, validatingwebhookconfigurations]
    resourceNames: [{{ $name }}]
    verbs: [get, update]
  {{- if dig "istio" "version" "" .Values.controller.proxy }}
  - apiGroups: [networking.istio.io]
    resources: [envoyfilters]
    verbs: [get, list, watch, create, update]
  {{- end }}
  {{- if .Values.envoyGateway.enabled }}
  - apiGroups: [gateway.envoyproxy.io]
    resources: [envoyextensionpolicies]
    verbs: [get, list, watch, create, update]
  - apiGroups: [gateway.networking.k8s.io]
    resources: [httproutes, grpcroutes]
    verbs: [get, list, watch]
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {{ omit $metadata "namespace" | toJson }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ $name }}}
subjects:
  - {kind: ServiceAccount, name: {{ $name }}, namespace: {{ quote .Release.Namespace }}}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {{ toJson $metadata }}
rules:
  - apiGroups: [""]
    resources: [secrets]
    verbs: [create]
  - apiGroups: [""]
    resources: [secrets]
    resourceNames: [{{ $name }}-tls]
    verbs: [get]
  # For leader election.
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [create]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [{{ $name }}]
    verbs: [get, update]
  - apiGroups: [""]
    resources: [events]
    verbs: [create, patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {{ toJson $metadata }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ $name }}}
subjects:
  - {kind: ServiceAccount, name: {{ $name }}, namespace: {{ quote .Release.Namespace }}}
---
# Whoever may edit a namespace may edit its policies. Requirements stay with cluster administrators.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {{ omit (include "idemgate.metadata" (list . "-edit" (dict "rbac.authorization.k8s.io/aggregate-to-edit" "true")) | fromYaml) "namespace" | toJson }}
rules:
  - apiGroups: [idemgate.io]
    resources: [idempotencypolicies]
    verbs: [create, update, patch, delete]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {{ omit (include "idemgate.metadata" (list . "-view" (dict "rbac.authorization.k8s.io/aggregate-to-view" "true")) | fromYaml) "namespace" | toJson }}
rules:
  - apiGroups: [idemgate.io]
    resources: [idempotencypolicies, idempotencyrequirements]
    verbs: [get, list, watch]
{{- end }}
