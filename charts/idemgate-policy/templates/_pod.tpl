{{/*
Helpers that a parent chart includes in its pod template. Each takes this chart's context
(.Subcharts.NAME) and prints nothing if the attachment does not need it, so one Deployment
works with all three attachments. A policy change restarts no pod, unless a maxRequestBytes
over 4Mi changes the computed memory limit.
*/}}

{{/* Prints the parent's replica count, if the store allows it. Takes (list CONTEXT COUNT). */}}
{{- define "idemgate-policy.replicas" -}}
{{- $count := last . -}}
{{- if and (hasPrefix "memory:" (first .).Values.store.url) (or (kindIs "invalid" $count) (gt (int $count) 1)) -}}
  {{- fail "memory:// keeps records in one process, so with several replicas a retry would run again: use a shared store, or state replicas: 1" -}}
{{- end -}}
{{- int $count -}}
{{- end -}}

{{/* The Service's targetPort. */}}
{{- define "idemgate-policy.targetPort" -}}
{{- $proxy := eq .Values.attach "injected" | ternary .Values.injected.proxy .Values.attach -}}
{{- ternary .Values.sidecar.port .Values.service.port (eq $proxy "sidecar") | int -}}
{{- end -}}

{{/* The maximum duration of a drain. */}}
{{- define "idemgate-policy.maxDrainSeconds" -}}
{{- add (int .Values.drainSeconds) (int .Values.completionSeconds) -}}
{{- end -}}

{{/* The maximum drain plus Kubernetes' default of 30 s for the containers to stop. */}}
{{- define "idemgate-policy.terminationGracePeriodSeconds" -}}
{{- add (include "idemgate-policy.maxDrainSeconds" .) 30 -}}
{{- end -}}

{{/* For the service's container and the filter's, which must keep running until the attempts in flight complete. */}}
{{- define "idemgate-policy.lifecycle" -}}
{{- if eq .Values.attach "envoyGateway" -}}
preStop:
  sleep:
    seconds: {{ int .Values.drainSeconds }}
{{- else if ne .Values.attach "injected" -}}
preStop:
  httpGet: {path: /drained, port: {{ int .Values.lifecyclePort }}}
{{- end -}}
{{- end -}}

{{- define "idemgate-policy.podLabels" -}}
{{- if eq .Values.attach "injected" -}}
idemgate.io/inject: {{ .Values.injected.proxy }}
{{- else if ne .Values.attach "envoyGateway" -}}
idemgate/store-client: "true"
idemgate/metrics-port: {{ int .Values.metricsPort | quote }}
{{- if eq .Values.attach "istio" }}
idemgate/{{ include "idemgate-policy.host" . | lower }}: {{ include "idemgate-policy.name" . | quote }}
{{- end }}
{{- end -}}
{{- end -}}

{{- define "idemgate-policy.podAnnotations" -}}
{{- if has .Values.attach (list "sidecar" "istio") -}}
idemgate/config-checksum: {{ include "idemgate-policy.configFiles" . | sha256sum | quote }}
{{- if eq .Values.attach "istio" }}
{{ include "idemgate-policy.istio.annotations" . }}
{{- end }}
{{- end -}}
{{- end -}}

{{/* The files that are read once, at start. */}}
{{- define "idemgate-policy.configFiles" -}}
{{- $files := dict "settings.json" (include "idemgate-policy.settings" .) -}}
{{- if eq .Values.attach "sidecar" }}{{ $_ := set $files "envoy.yaml" (include "idemgate-policy.sidecar.bootstrap" .) }}{{ end -}}
{{- toYaml $files -}}
{{- end -}}

{{- define "idemgate-policy.volumes" -}}
{{- if has .Values.attach (list "sidecar" "istio") -}}
- name: idemgate-policy
  configMap:
    name: {{ include "idemgate-policy.name" . }}
- name: idemgate-config
  configMap:
    name: {{ include "idemgate-policy.name" . }}-config
- name: idemgate-drain
  emptyDir: {medium: Memory, sizeLimit: 1Mi}
{{- with .Values.store.secret.name }}
- name: idemgate-secret
  secret:
    secretName: {{ quote . }}
{{- end }}
{{- if eq (include "idemgate-policy.host" .) "module" }}
- name: idemgate-module
  {{- if eq .Values.delivery "imageVolume" }}
  image:
    reference: {{ include "idemgate-policy.image" . | quote }}
    pullPolicy: {{ .Values.image.pullPolicy }}
  {{- else }}
  emptyDir: {}
  {{- end }}
{{- end }}
{{- end -}}
{{- end -}}

{{/* The mounts of the container that runs the filter. None uses subPath, which the kubelet does not update. */}}
{{- define "idemgate-policy.volumeMounts" -}}
- {name: idemgate-policy, mountPath: /etc/idemgate/policy, readOnly: true}
- {name: idemgate-config, mountPath: /etc/idemgate/config, readOnly: true}
{{- if eq .Values.attach "sidecar" }}
- {name: idemgate-drain, mountPath: /etc/idemgate/drain, readOnly: true}
{{- end }}
{{- if .Values.store.secret.name }}
- {name: idemgate-secret, mountPath: /etc/idemgate/secret, readOnly: true}
{{- end }}
{{- if eq (include "idemgate-policy.host" .) "module" }}
- {name: idemgate-module, mountPath: /opt/idemgate, readOnly: true}
{{- end }}
{{- end -}}

{{/* The lifecycle agent and the filter's container are native sidecars: they start before the service and stop after it. */}}
{{- define "idemgate-policy.initContainers" -}}
{{- if has .Values.attach (list "sidecar" "istio") -}}
{{- $module := eq (include "idemgate-policy.host" .) "module" -}}
{{- if and $module (eq .Values.delivery "initContainer") }}
- name: idemgate-copy
  {{- include "idemgate-policy.container" . | nindent 2 }}
  command: [/idemgate-pod, copy, /opt/idemgate]
  volumeMounts:
    - {name: idemgate-module, mountPath: /opt/idemgate}
  {{- include "idemgate-policy.taskResources" . | nindent 2 }}
{{- end }}
- name: idemgate-lifecycle
  restartPolicy: Always
  {{- include "idemgate-policy.lifecycleContainer" . | nindent 2 }}
{{- if or (eq .Values.attach "sidecar") (not $module) }}
- name: idemgate
  restartPolicy: Always
  {{- include (ternary "idemgate-policy.sidecar.container" "idemgate-policy.istio.container" $module) . | nindent 2 }}
  {{- with .Values.env }}
  env: {{- toYaml . | nindent 4 }}
  {{- end }}
  lifecycle: {{- include "idemgate-policy.lifecycle" . | nindent 4 }}
  resources: {{- include "idemgate-policy.resources" . | nindent 4 }}
  volumeMounts: {{- include "idemgate-policy.volumeMounts" . | nindent 4 }}
{{- end }}
{{- end -}}
{{- end -}}

{{/* The agent that reports the service's readiness, drains the pod, and serves the other containers' preStop hooks. */}}
{{- define "idemgate-policy.lifecycleContainer" -}}
{{ include "idemgate-policy.container" . }}
command:
  - /idemgate-pod
  - agent
  - --listen=:{{ int .Values.lifecyclePort }}
  - --drain-file=/etc/idemgate/drain/pressure
  - --service=127.0.0.1:{{ int .Values.service.port }}
  - --metrics=127.0.0.1:{{ int .Values.metricsPort }}
  - --shutdown-delay={{ int .Values.shutdownDelaySeconds }}s
  - --connection-timeout={{ int .Values.drainSeconds }}s
  - --drain-timeout={{ include "idemgate-policy.maxDrainSeconds" . }}s
  {{- if eq .Values.attach "sidecar" }}
  - --sidecar-admin=127.0.0.1:{{ int .Values.sidecar.adminPort }}
  {{- else }}
  - --istio-admin=127.0.0.1:{{ dig "proxyAdminPort" 15000 (.Values.istio.proxyConfig | default dict) | int }}
  {{- end }}
readinessProbe:
  httpGet: {path: /ready, port: {{ int .Values.lifecyclePort }}}
  periodSeconds: 2
  timeoutSeconds: 2
lifecycle:
  preStop:
    exec:
      command: [/idemgate-pod, begin-drain, /etc/idemgate/drain/pressure]
resources:
  requests: {cpu: 10m, memory: 16Mi}
  limits: {memory: 64Mi}
volumeMounts:
  - {name: idemgate-drain, mountPath: /etc/idemgate/drain}
{{- end -}}

{{/* The fields common to all containers that use idemgate's image. */}}
{{- define "idemgate-policy.container" -}}
image: {{ include "idemgate-policy.image" . | quote }}
imagePullPolicy: {{ .Values.image.pullPolicy }}
securityContext: {{- toYaml .Values.securityContext | nindent 2 }}
{{- end -}}

{{/* Resources for an init container or a Job. */}}
{{- define "idemgate-policy.taskResources" -}}
resources:
  requests: {cpu: 10m, memory: 32Mi}
  limits: {memory: 256Mi}
{{- end -}}
