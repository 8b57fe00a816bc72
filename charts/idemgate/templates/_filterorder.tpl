{{/*
The EnvoyProxy's filterOrder. Envoy Gateway applies the entries in sequence, and ignores one that
names an absent filter.

The chart's entries move each filter that follows dynamic modules by default to a position directly
before them, in the default order. Only the filters that prepare the upstream request remain after
idemgate. The user's entries come last, and can only reorder the filters before idemgate.
*/}}
{{- define "idemgate.filterOrder" -}}
{{- $entries := list -}}
{{- range list "geoip" "rbac" "local_ratelimit" "ratelimit" "bandwidth_limit" "grpc_web" "grpc_json_transcoder" "grpc_stats" "compressor" -}}
  {{- $entries = append $entries (dict "name" (print "envoy.filters.http." .) "before" "envoy.filters.http.dynamic_modules") -}}
{{- end -}}
{{- $userEntries := (.Values.envoyGateway.spec | default dict).filterOrder | default list -}}
{{- include "idemgate.validateFilterOrder" $userEntries -}}
{{- concat $entries $userEntries | toYaml -}}
{{- end -}}

{{/* Takes the user's entries. */}}
{{- define "idemgate.validateFilterOrder" -}}
{{- $fixed := "[.](dynamic_modules|credential_injector|dynamic_forward_proxy|alternate_protocols_cache|router)$" -}}
{{- $edges := list -}}
{{- range . -}}
  {{- if or (not .name) (eq (empty .before) (empty .after)) -}}
    {{- fail (printf "envoyGateway.spec.filterOrder entry %s must have a name, and exactly one of before and after" (toJson .)) -}}
  {{- end -}}
  {{- $hasFixedAnchor := and (regexMatch $fixed (.before | default .after)) (ne (.before | default "") "envoy.filters.http.dynamic_modules") -}}
  {{- if or (regexMatch $fixed .name) $hasFixedAnchor -}}
    {{- fail (printf "envoyGateway.spec.filterOrder entry %s could put idemgate before an authorisation filter or after the credential injector: remove it, or write {name: FILTER, before: envoy.filters.http.dynamic_modules}" (toJson .)) -}}
  {{- end -}}
  {{- $edges = append $edges (dict "from" (.after | default .name) "to" (.before | default .name)) -}}
{{- end -}}
{{- /* Each pass removes the edges that have no predecessor. Only the edges in or after a cycle remain. */ -}}
{{- range until (len $edges) -}}
  {{- $targets := dict -}}
  {{- range $edges }}{{ $_ := set $targets .to true }}{{ end -}}
  {{- $remaining := list -}}
  {{- range $edges }}{{ if hasKey $targets .from }}{{ $remaining = append $remaining . }}{{ end }}{{ end -}}
  {{- $edges = $remaining -}}
{{- end -}}
{{- with $edges -}}
  {{- fail (printf "envoyGateway.spec.filterOrder has a cycle among %s: Envoy Gateway would discard the whole order, and run idemgate before RBAC" (toJson .)) -}}
{{- end -}}
{{- end -}}
