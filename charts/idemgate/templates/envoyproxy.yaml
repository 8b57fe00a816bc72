{{- /* Merges ADDITIONS into TARGET: maps recursively, and lists by appending. Takes (list TARGET ADDITIONS). */ -}}
{{- define "idemgate.mergeAndAppend" -}}
{{- $target := first . -}}
{{- range $key, $value := last . -}}
  {{- $existing := get $target $key -}}
  {{- if and (kindIs "map" $value) (kindIs "map" $existing) -}}
    {{- include "idemgate.mergeAndAppend" (list $existing $value) -}}
  {{- else if and (kindIs "slice" $value) (kindIs "slice" $existing) -}}
    {{- $_ := set $target $key (concat $existing $value) -}}
  {{- else -}}
    {{- $_ := set $target $key $value -}}
  {{- end -}}
{{- end -}}
{{- end -}}

{{- define "idemgate.envoyProxy.workload" -}}
{{- $gateway := .Values.envoyGateway -}}
{{- if eq $gateway.delivery "initContainer" }}
initContainers:
  - name: idemgate-copy
    image: {{ include "idemgate.image" . | quote }}
    imagePullPolicy: {{ .Values.image.pullPolicy }}
    command: [/idemgate-pod, copy, /opt/idemgate]
    securityContext: {{- toYaml .Values.securityContext | nindent 6 }}
    resources:
      requests: {cpu: 10m, memory: 32Mi}
      limits: {memory: 256Mi}
    volumeMounts:
      - {name: idemgate-module, mountPath: /opt/idemgate}
{{- end }}
pod:
  labels:
    idemgate/store-client: "true"
    idemgate/metrics-port: {{ int $gateway.metricsPort | quote }}
  {{- with .Values.imagePullSecrets }}
  imagePullSecrets: {{- toYaml . | nindent 4 }}
  {{- end }}
  volumes:
    - name: idemgate-module
      {{- if eq $gateway.delivery "imageVolume" }}
      image:
        reference: {{ include "idemgate.image" . | quote }}
        pullPolicy: {{ .Values.image.pullPolicy }}
      {{- else }}
      emptyDir: {}
      {{- end }}
    {{- with .Values.store.secret.name }}
    - name: idemgate-secret
      secret:
        secretName: {{ quote . }}
    {{- end }}
container:
  {{- with $gateway.env }}
  env: {{- toYaml . | nindent 4 }}
  {{- end }}
  volumeMounts:
    - {name: idemgate-module, mountPath: /opt/idemgate, readOnly: true}
    {{- if .Values.store.secret.name }}
    - {name: idemgate-secret, mountPath: /etc/idemgate/secret, readOnly: true}
    {{- end }}
{{- end -}}

{{- define "idemgate.envoyProxy.spec" -}}
{{- $gateway := .Values.envoyGateway -}}
{{- $daemonSet := hasKey (dig "provider" "kubernetes" dict ($gateway.spec | default dict)) "envoyDaemonSet" -}}
{{- if and $daemonSet (eq $gateway.delivery "initContainer") -}}
  {{- fail "Envoy Gateway does not support init containers in a DaemonSet: set envoyGateway.delivery to imageVolume" -}}
{{- end -}}
dynamicModules:
  - name: idemgate
    source:
      type: Local
      local: {path: /opt/idemgate/libidemgate.so}
    doNotClose: true
filterOrder: {{- include "idemgate.filterOrder" . | nindent 2 }}
# Attempts in flight must complete and be stored before Envoy exits.
shutdown:
  minDrainDuration: {{ int $gateway.drainSeconds }}s
  drainTimeout: {{ add (int $gateway.drainSeconds) (int $gateway.completionSeconds) 30 }}s
provider:
  type: Kubernetes
  kubernetes:
    {{ ternary "envoyDaemonSet" "envoyDeployment" $daemonSet }}: {{- include "idemgate.envoyProxy.workload" . | nindent 6 }}
{{- end -}}

{{- if .Values.envoyGateway.enabled }}
{{- $spec := omit (.Values.envoyGateway.spec | default dict) "filterOrder" | deepCopy }}
{{- include "idemgate.mergeAndAppend" (list $spec (include "idemgate.envoyProxy.spec" . | fromYaml)) }}
{{- $metadata := include "idemgate.metadata" (list . "") | fromYaml }}
{{- with .Values.envoyGateway.name }}{{ $_ := set $metadata "name" . }}{{ end }}
apiVersion: gateway.envoyproxy.io/v1alpha1
kind: EnvoyProxy
metadata: {{- toYaml $metadata | nindent 2 }}
spec: {{- toYaml $spec | nindent 2 }}
{{- end }}
