{{- /* Renders nothing. It is the only template that depends on the cluster's version. */ -}}
{{- if and (eq .Values.delivery "imageVolume") (not .Values.imageVolumeFeatureGate) (semverCompare "<1.35.0-0" .Capabilities.KubeVersion.Version) -}}
  {{- fail (printf "delivery: imageVolume requires Kubernetes 1.35, and the cluster has %s: use delivery: initContainer, or set imageVolumeFeatureGate if the cluster enables the ImageVolume feature gate" .Capabilities.KubeVersion.Version) -}}
{{- end -}}
