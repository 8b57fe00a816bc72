{{- /* Renders nothing. It is the only template that depends on the cluster's version. */ -}}
{{- $gateway := .Values.envoyGateway -}}
{{- if and $gateway.enabled (eq $gateway.delivery "imageVolume") (not $gateway.imageVolumeFeatureGate) (semverCompare "<1.35.0-0" .Capabilities.KubeVersion.Version) -}}
  {{- fail (printf "envoyGateway.delivery: imageVolume requires Kubernetes 1.35, and the cluster has %s: use initContainer, or set envoyGateway.imageVolumeFeatureGate if the cluster enables the ImageVolume feature gate" .Capabilities.KubeVersion.Version) -}}
{{- end -}}
