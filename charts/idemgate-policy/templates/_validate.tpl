{{/* Fails the render for combinations of values that the schema cannot reject. */}}
{{- define "idemgate-policy.validate" -}}
{{- $policy := include "idemgate-policy.policy" . | fromJson -}}
{{- if not $policy.routes -}}
  {{- fail "policy has no routes: give the policy document as the value `policy`" -}}
{{- end -}}
{{- include "idemgate-policy.validate.store" . -}}
{{- range $name, $overrides := $policy.routes -}}
  {{- $route := deepCopy ($policy.defaults | default dict) -}}
  {{- range $key, $value := $overrides }}{{ $_ := set $route $key $value }}{{ end -}}
  {{- if ne (toString $route.mode) "off" -}}
    {{- include "idemgate-policy.validate.route" (dict "Values" $.Values "name" $name "route" $route) -}}
  {{- end -}}
{{- end -}}
{{- range .Values.env -}}
  {{- if eq .name "IDEMGATE_STORE_PASSWORD" -}}
    {{- fail "env must not contain the store's password: name its Secret in store.secret.name" -}}
  {{- end -}}
{{- end -}}
{{- include (printf "idemgate-policy.validate.%s" .Values.attach) . -}}
{{- if ne .Values.attach "envoyGateway" -}}
  {{- include "idemgate-policy.validate.memory" . -}}
{{- end -}}
{{- end -}}

{{- define "idemgate-policy.validate.store" -}}
{{- $store := .Values.store -}}
{{- if not $store.url -}}
  {{- fail "store.url is required: the platform chart prints it when it is installed" -}}
{{- end -}}
{{- if regexMatch "(?i)://[^@]*:[^@]*@|password=" $store.url -}}
  {{- fail "store.url contains a password, which would be visible in Envoy's configuration: put it in the Secret named by store.secret.name" -}}
{{- end -}}
{{- if not (or (hasPrefix "memory:" $store.url) (and $store.secret.name $store.secret.sealKey)) -}}
  {{- fail "a shared store requires an encryption secret: add the output of `openssl rand -base64 32` to a Secret under the key seal, and set store.secret: {name: SECRET, sealKey: seal}. For a store without a password, also set passwordKey to an empty string" -}}
{{- end -}}
{{- $_ := include "idemgate-policy.replicas" (list . .Values.replicas) -}}
{{- if and (hasPrefix "memory:" $store.url) (eq .Values.attach "envoyGateway") -}}
  {{- fail "memory:// cannot be used under envoyGateway: each gateway pod would have its own records, and run a retry again" -}}
{{- end -}}
{{- end -}}

{{- define "idemgate-policy.validate.memory" -}}
{{- $limit := (include "idemgate-policy.resources" . | fromYaml).limits.memory -}}
{{- $minMiB := include "idemgate-policy.minMemoryMiB" . -}}
{{- if lt (include "idemgate-policy.parseBytes" $limit | int64) (mul $minMiB 1048576) -}}
  {{- fail (printf "resources.limits.memory is %s, so the filter's container could be killed with attempts in flight: remove it, raise it to %sMi, or lower memory and cache.size" (toJson $limit) $minMiB) -}}
{{- end -}}
{{- range .Values.env -}}
  {{- if eq .name "GOMEMLIMIT" -}}
    {{- fail "env must not set GOMEMLIMIT: the filter derives Go's memory limit from memory and cache.size" -}}
  {{- end -}}
{{- end -}}
{{- end -}}

{{- define "idemgate-policy.validate.route" -}}
{{- $requiredSeconds := add 5 (int .Values.shutdownDelaySeconds) (include "idemgate-policy.parseSeconds" (.route.wait | default "0s")) (include "idemgate-policy.parseSeconds" (.route.timeout | default "60s")) -}}
{{- if lt (int .Values.drainSeconds) $requiredSeconds -}}
  {{- fail (printf "pod termination would interrupt attempts on route %s and leave their outcomes unknown: raise drainSeconds to %d, or lower the route's wait and timeout" .name $requiredSeconds) -}}
{{- end -}}
{{- $completionSeconds := include "idemgate-policy.parseSeconds" (dig "completionTimeout" "10m" .route | toString) | int -}}
{{- if and (dig "relay" true .route) (lt (int .Values.completionSeconds) $completionSeconds) -}}
  {{- fail (printf "pod termination would interrupt attempts that continue past the timeout of route %s: raise completionSeconds to %d, or lower the route's completionTimeout" .name $completionSeconds) -}}
{{- end -}}
{{- if and (eq .Values.attach "sidecar") (kindIs "slice" .route.scope) (has "peer" .route.scope) -}}
  {{- fail (printf "route %s is scoped by peer, but the sidecar does not terminate mTLS, so it would reject every keyed request" .name) -}}
{{- end -}}
{{- end -}}

{{/* Takes a map from the name of a value to its port. */}}
{{- define "idemgate-policy.validate.ports" -}}
{{- $namesByPort := dict -}}
{{- range $name, $port := . -}}
  {{- with get $namesByPort (toString $port) -}}
    {{- fail (printf "%s and %s are both %v, and share a pod" . $name $port) -}}
  {{- end -}}
  {{- $_ := set $namesByPort (toString $port) $name -}}
{{- end -}}
{{- end -}}

{{- define "idemgate-policy.validate.sidecar" -}}
{{- with .Values -}}
{{- if and (eq .service.protocol "http1") (or .policy.descriptorSet .policy.descriptorSetFile) -}}
  {{- fail "the policy describes gRPC methods, which require HTTP/2: set service.protocol to http2 or client" -}}
{{- end -}}
{{- include "idemgate-policy.validate.ports" (dict "service.port" .service.port "metricsPort" .metricsPort "lifecyclePort" .lifecyclePort "sidecar.port" .sidecar.port "sidecar.adminPort" .sidecar.adminPort) -}}
{{- range .sidecar.filters -}}
  {{- if regexMatch "(?i)credential_?injector" (toJson .) -}}
    {{- fail "sidecar.filters has a credential injector: idemgate would see the same credential for every caller, and could replay one caller's response to another" -}}
  {{- end -}}
{{- end -}}
{{- end -}}
{{- end -}}

{{- define "idemgate-policy.validate.istio" -}}
{{- if not .Values.istio.version -}}
  {{- fail "istio.version is required: it determines whether the proxy can load the module" -}}
{{- end -}}
{{- if not (include "idemgate-policy.isIstioAtLeast" (list . 29)) -}}
  {{- fail "idemgate needs Istio 1.29 or later: an older proxy does not report whether a failed request reached the service" -}}
{{- end -}}
{{- $ports := dict "service.port" .Values.service.port "metricsPort" .Values.metricsPort "lifecyclePort" .Values.lifecyclePort -}}
{{- if eq (include "idemgate-policy.host" .) "module" -}}
  {{- if not (include "idemgate-policy.isIstioAtLeast" (list . 31)) -}}
    {{- fail "istio.host: module needs Istio 1.31 or later; an older proxy would reject its listener. Use extProc" -}}
  {{- end -}}
  {{- range .Values.env -}}
    {{- if .valueFrom }}{{ fail (printf "env %s: Istio passes only plain values to its proxy, not valueFrom" .name) }}{{ end -}}
  {{- end -}}
{{- else -}}
  {{- $_ := set $ports "istio.extProcPort" .Values.istio.extProcPort -}}
{{- end -}}
{{- if has (int .Values.service.port | toString) (toStrings .Values.istio.excludeInboundPorts) -}}
  {{- fail "istio.excludeInboundPorts lists service.port, so no request would pass the filter" -}}
{{- end -}}
{{- include "idemgate-policy.validate.ports" $ports -}}
{{- end -}}

{{- define "idemgate-policy.validate.envoyGateway" -}}
{{- if not .Values.envoyGateway.targetRefs -}}
  {{- fail "envoyGateway.targetRefs is required: name the service's HTTPRoutes" -}}
{{- end -}}
{{- if .Values.envoyGateway.relay -}}
  {{- fail "envoyGateway.relay is not supported, because it bypasses the gateway's routes and backend policies: remove it, or set it to null. To complete attempts after a client disconnects, also guard the service's pods with attach: sidecar or attach: istio" -}}
{{- end -}}
{{- range .Values.envoyGateway.targetRefs -}}
  {{- if .sectionName -}}
    {{- fail (printf "envoyGateway.targetRefs must not have a sectionName: a request that Envoy reroutes from another rule (recomputeRoute) would skip idemgate. Write {name: %s}; the policy's match selects the guarded requests" .name) -}}
  {{- end -}}
{{- end -}}
{{- if .Values.env -}}
  {{- fail "env cannot reach the gateway's pods: set envoyGateway.env in the platform chart" -}}
{{- end -}}
{{- end -}}
