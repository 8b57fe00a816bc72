{{- /* Renders nothing. Fails for combinations of values that the schema cannot reject. */ -}}
{{- $store := .Values.store -}}
{{- if .Values.valkey.enabled -}}
  {{- if $store.url -}}
    {{- fail "store.url names an existing store, and valkey.enabled deploys another: set valkey.enabled to false" -}}
  {{- end -}}
  {{- if not (and $store.secret.name $store.secret.passwordKey) -}}
    {{- fail "the bundled Valkey needs a password: set store.secret.name and passwordKey" -}}
  {{- end -}}
  {{- if $store.secret.caKey -}}
    {{- fail "store.secret.caKey is for an existing store: the bundled Valkey has no TLS" -}}
  {{- end -}}
  {{- with dig "limits" "memory" "" (.Values.valkey.resources | default dict) -}}
    {{- if lt (include "idemgate.parseBytes" . | mul 2) (include "idemgate.parseBytes" $.Values.valkey.maxMemory | mul 5) -}}
      {{- fail "valkey.resources.limits.memory must be at least 2.5 times valkey.maxMemory, or Valkey can be killed before it rejects a write" -}}
    {{- end -}}
  {{- end -}}
  {{- if and .Values.valkey.networkPolicy.enabled (not .Values.valkey.networkPolicy.from) -}}
    {{- fail "valkey.networkPolicy.from is empty, which would admit everyone" -}}
  {{- end -}}
{{- else if not $store.url -}}
  {{- fail "there is no store: set store.url, or valkey.enabled to true" -}}
{{- else if hasPrefix "memory:" $store.url -}}
  {{- fail "memory:// keeps records in one process, so with several replicas a retry would run again: a platform needs a shared store" -}}
{{- else if regexMatch "(?i)://[^@]*:[^@]*@|password=" $store.url -}}
  {{- fail "store.url contains a password, which would be visible in a ConfigMap: put it in the Secret named by store.secret.name" -}}
{{- end -}}
{{- if not (and $store.secret.name $store.secret.sealKey) -}}
  {{- fail "a shared store requires an encryption secret: add the output of `openssl rand -base64 32` to a Secret under the key seal, and set store.secret: {name: SECRET, sealKey: seal}. For a store without a password, also set passwordKey to an empty string" -}}
{{- end -}}
{{- range .Values.envoyGateway.env -}}
  {{- if eq .name "IDEMGATE_STORE_PASSWORD" -}}
    {{- fail "envoyGateway.env must not contain the store's password: name its Secret in store.secret.name" -}}
  {{- end -}}
{{- end -}}
{{- $spec := .Values.envoyGateway.spec | default dict -}}
{{- if or (dig "shutdown" "minDrainDuration" "" $spec) (dig "shutdown" "drainTimeout" "" $spec) -}}
  {{- fail "envoyGateway.spec.shutdown could interrupt attempts: set envoyGateway.drainSeconds" -}}
{{- end -}}
{{- if $spec.dynamicModules -}}
  {{- fail "envoyGateway.spec.dynamicModules must be empty: a service's policy replaces the Gateway's list of modules, so another module would not run on guarded routes. On such a gateway, guard the services with attach: sidecar or attach: istio" -}}
{{- end -}}
