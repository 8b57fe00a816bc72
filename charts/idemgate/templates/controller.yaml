{{- /* The controller's configuration file. `values` are values of the idemgate-policy chart. */ -}}
{{- define "idemgate.controller.config" -}}
{{- $controller := .Values.controller -}}
{{- $values := pick (include "idemgate.serviceValues" . | fromYaml) "store" "image" "imagePullSecrets" -}}
{{- range list "image" "imagePullSecrets" "overrideMode" "attach" "policy" "namespace" "service" -}}
  {{- if hasKey $controller.proxy . }}{{ fail (printf "controller.proxy.%s is set by the controller: remove it" .) }}{{ end -}}
{{- end -}}
{{- if pick (dig "store" dict $controller.proxy) "url" "secret" -}}
  {{- fail "controller.proxy.store must not have url or secret: set them under store" -}}
{{- end -}}
{{- $values = mergeOverwrite (deepCopy $controller.proxy) $values -}}
{{- $_ := set $values "overrideMode" (kindIs "bool" $controller.overrideMode | ternary "off" $controller.overrideMode) -}}
{{- $config := dict
  "name" (printf "%s-controller" (include "idemgate.name" .))
  "namespace" .Release.Namespace
  "namespaceSelector" ($controller.namespaceSelector | default dict)
  "generatePassword" .Values.valkey.enabled
  "values" $values
-}}
{{- if .Values.envoyGateway.enabled -}}
  {{- $_ = set $config "gateway" (dict "namespace" $controller.gatewayNamespace "values" (pick .Values.envoyGateway "drainSeconds" "completionSeconds" "metricsPort")) -}}
{{- end -}}
{{- toPrettyJson $config -}}
{{- end -}}

{{- /* They differ from idemgate.selectorLabels, which select Valkey's pod. */ -}}
{{- define "idemgate.controller.selectorLabels" -}}
app.kubernetes.io/name: idemgate-controller
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end -}}

{{- $controller := .Values.controller }}
{{- if $controller.enabled }}
{{- $name := printf "%s-controller" (include "idemgate.name" .) }}
{{- $config := include "idemgate.controller.config" . }}
{{- range $path, $_ := .Files.Glob "files/crds/*.yaml" }}
---
{{ $.Files.Get $path }}
{{- end }}
---
apiVersion: v1
kind: ConfigMap
metadata: {{- include "idemgate.metadata" (list . "-controller") | nindent 2 }}
data:
  config.json: {{- toYaml $config | indent 2 }}
---
apiVersion: v1
kind: Service
metadata: {{- include "idemgate.metadata" (list . "-controller") | nindent 2 }}
spec:
  selector: {{- include "idemgate.controller.selectorLabels" . | nindent 4 }}
  ports:
    - {name: https-webhook, port: 443, targetPort: webhook}
---
apiVersion: apps/v1
kind: Deployment
metadata: {{- include "idemgate.metadata" (list . "-controller") | nindent 2 }}
spec:
  replicas: {{ int $controller.replicas }}
  strategy:
    rollingUpdate: {maxUnavailable: 0, maxSurge: 100%}
  selector:
    matchLabels: {{- include "idemgate.controller.selectorLabels" . | nindent 6 }}
  template:
    metadata:
      labels:
        {{- include "idemgate.controller.selectorLabels" . | nindent 8 }}
        # The record command connects to the store from this pod.
        idemgate/store-client: "true"
        idemgate/metrics-port: "8080"
        sidecar.istio.io/inject: "false"
      annotations:
        idemgate/config-checksum: {{ sha256sum $config | quote }}
    spec:
      serviceAccountName: {{ $name }}
      {{- range $field, $value := merge (pick .Values "imagePullSecrets") (pick $controller "nodeSelector" "tolerations" "priorityClassName") }}
      {{- with $value }}
      {{ $field }}: {{- toYaml . | nindent 8 }}
      {{- end }}
      {{- end }}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {{- include "idemgate.controller.selectorLabels" . | nindent 14 }}
      containers:
        - name: controller
          image: {{ $controller.image | default (include "idemgate.image" .) | quote }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          command: [/idemgate-controller, run]
          securityContext: {{- toYaml .Values.securityContext | nindent 12 }}
          resources: {{- toYaml $controller.resources | nindent 12 }}
          ports:
            - {name: webhook, containerPort: 9443}
            - {name: metrics, containerPort: 8080}
            - {name: health, containerPort: 8081}
          readinessProbe:
            httpGet: {path: /readyz, port: health}
            periodSeconds: 2
            timeoutSeconds: 5
          # The API server keeps calling the webhook until it observes the endpoint's removal.
          lifecycle:
            preStop:
              sleep: {seconds: 2}
          terminationMessagePolicy: FallbackToLogsOnError
          volumeMounts:
            - {name: config, mountPath: /etc/idemgate/controller, readOnly: true}
            - {name: tmp, mountPath: /tmp}
      volumes:
        - name: config
          configMap: {name: {{ $name }}}
        # Holds the settings and secrets of a running record or trace command.
        - name: tmp
          emptyDir: {medium: Memory}
{{- if gt (int $controller.replicas) 1 }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {{- include "idemgate.metadata" (list . "-controller") | nindent 2 }}
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {{- include "idemgate.controller.selectorLabels" . | nindent 6 }}
{{- end }}
{{- end }}
