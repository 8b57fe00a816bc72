package admission

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
	"sigs.k8s.io/yaml"

	"github.com/idemgate/idemgate/controller/api"
	"github.com/idemgate/idemgate/controller/internal/platform"
	"github.com/idemgate/idemgate/controller/internal/render"
)

// The names that the policy chart gives to the filter's container and to the volume of the files that are read at start.
const (
	proxyContainer = "idemgate"
	configVolume   = "idemgate-config"
)

// configAnnotationPrefix precedes the name of a file in configVolume.
const configAnnotationPrefix = "config.idemgate.io/"

// podPatch is the output of the policy chart's helpers for a pod template.
type podPatch struct {
	labels, annotations, configFiles map[string]string
	initContainers                   []corev1.Container
	volumes                          []corev1.Volume
	lifecycle                        corev1.Lifecycle
	gracePeriodSeconds               int64
}

func (w *Webhooks) renderPodPatch(pod *corev1.Pod, source *platform.Policy) (*podPatch, error) {
	proxy := pod.Labels[api.InjectLabel]
	var overrides render.Values
	if proxy == platform.Istio {
		var err error
		if overrides, err = readIstioAnnotations(pod); err != nil {
			return nil, err
		}
	}
	release, patch := w.Platform.NewRelease(source, proxy, overrides), &podPatch{}
	release.Decode("podLabels", &patch.labels)
	release.Decode("podAnnotations", &patch.annotations)
	release.Decode("configFiles", &patch.configFiles)
	release.Decode("initContainers", &patch.initContainers)
	release.Decode("volumes", &patch.volumes)
	release.Decode("lifecycle", &patch.lifecycle)
	release.Decode("terminationGracePeriodSeconds", &patch.gracePeriodSeconds)
	return patch, release.Err()
}

// readIstioAnnotations returns, as chart values, the pod's own settings in the annotations that the chart writes.
func readIstioAnnotations(pod *corev1.Pod) (render.Values, error) {
	values := render.Values{}
	for name, annotation := range map[string]string{"proxyConfig": "proxy.istio.io/config", "volumeMounts": "sidecar.istio.io/userVolumeMount"} {
		var settings render.Values
		if err := yaml.Unmarshal([]byte(pod.Annotations[annotation]), &settings); err != nil {
			return nil, fmt.Errorf("the annotation %s must be a mapping: %w", annotation, err)
		} else if settings != nil {
			values[name] = settings
		}
	}
	var ports []any
	for _, port := range strings.FieldsFunc(pod.Annotations["traffic.sidecar.istio.io/excludeInboundPorts"], func(r rune) bool { return r == ',' || r == ' ' }) {
		ports = append(ports, port)
		values["excludeInboundPorts"] = ports
	}
	return render.Values{"istio": values}, nil
}

func (w *Webhooks) patchPod(pod *corev1.Pod, source *platform.Policy, services []*corev1.Service) (warnings []string, err error) {
	patch, err := w.renderPodPatch(pod, source)
	if err != nil {
		return nil, err
	}
	spec := &pod.Spec
	for _, volume := range patch.volumes {
		if slices.ContainsFunc(spec.Volumes, func(v corev1.Volume) bool { return v.Name == volume.Name }) {
			return nil, fmt.Errorf("the pod already has the volume %s: use either the label %s or the chart's pod helpers", volume.Name, api.InjectLabel)
		}
		if volume.Name == configVolume {
			volume.VolumeSource = embedFiles(pod, patch.configFiles)
		}
		spec.Volumes = append(spec.Volumes, volume)
	}
	maps.Copy(pod.Labels, patch.labels)
	maps.Copy(pod.Annotations, patch.annotations)
	pod.Labels[api.PolicyLabel], pod.Annotations[api.PodSettingsAnnotation] = source.Resource.Name, source.FormatPodSettings()
	spec.InitContainers = append(spec.InitContainers, patch.initContainers...)
	for _, secret := range w.Platform.Defaults.ImagePullSecrets {
		if !slices.Contains(spec.ImagePullSecrets, secret) {
			spec.ImagePullSecrets = append(spec.ImagePullSecrets, secret)
		}
	}
	if spec.TerminationGracePeriodSeconds == nil || *spec.TerminationGracePeriodSeconds < patch.gracePeriodSeconds {
		spec.TerminationGracePeriodSeconds = &patch.gracePeriodSeconds
	}
	for _, container := range findServiceContainers(spec, source.Port) {
		if patch.lifecycle.PreStop == nil {
			break
		}
		if container.Lifecycle == nil {
			container.Lifecycle = &corev1.Lifecycle{}
		}
		if container.Lifecycle.PreStop != nil {
			warnings = append(warnings, fmt.Sprintf("container %s keeps its own preStop hook, so it must complete its requests in flight before it exits", container.Name))
			continue
		}
		container.Lifecycle.PreStop = patch.lifecycle.PreStop
	}
	if pod.Labels[api.InjectLabel] == platform.Sidecar {
		err = w.redirectServices(spec, source, services)
	}
	return warnings, err
}

// embedFiles stores files in the pod's annotations, and returns a volume of them. A restarted container then reads
// the files that match its own image, whatever the platform's values are by then.
func embedFiles(pod *corev1.Pod, files map[string]string) corev1.VolumeSource {
	source := &corev1.DownwardAPIVolumeSource{}
	for _, name := range slices.Sorted(maps.Keys(files)) {
		metav1.SetMetaDataAnnotation(&pod.ObjectMeta, configAnnotationPrefix+name, files[name])
		source.Items = append(source.Items, corev1.DownwardAPIVolumeFile{
			Path: name, FieldRef: &corev1.ObjectFieldSelector{FieldPath: "metadata.annotations['" + configAnnotationPrefix + name + "']"},
		})
	}
	return corev1.VolumeSource{DownwardAPI: source}
}

// findServiceContainers returns the container that declares port, or all containers if none does.
func findServiceContainers(spec *corev1.PodSpec, port int32) (containers []*corev1.Container) {
	for i := range spec.Containers {
		container := &spec.Containers[i]
		if slices.ContainsFunc(container.Ports, func(p corev1.ContainerPort) bool { return p.ContainerPort == port }) {
			return []*corev1.Container{container}
		}
		containers = append(containers, container)
	}
	return containers
}

// redirectServices makes services reach the sidecar. A named targetPort is resolved in each pod, so moving the name
// to the sidecar's port needs no change to the Service, and pods without a sidecar keep serving during a rollout.
func (w *Webhooks) redirectServices(spec *corev1.PodSpec, source *platform.Policy, services []*corev1.Service) error {
	proxy := &spec.InitContainers[slices.IndexFunc(spec.InitContainers, func(c corev1.Container) bool { return c.Name == proxyContainer })]
	proxyPort := &proxy.Ports[slices.IndexFunc(proxy.Ports, func(p corev1.ContainerPort) bool { return p.ContainerPort == w.Platform.Defaults.Sidecar.Port })]
	for _, service := range services {
		if err := w.Platform.CheckBypass(source, service); err != nil {
			return err
		}
		for _, container := range findServiceContainers(spec, source.Port) {
			for i := range container.Ports {
				port := &container.Ports[i]
				if port.ContainerPort != source.Port || port.Name == "" || !hasTargetPort(service, intstr.FromString(port.Name)) {
					continue
				}
				if proxyPort.Name != proxyContainer {
					return fmt.Errorf("port %d has the names %s and %s, and the sidecar can take only one", source.Port, proxyPort.Name, port.Name)
				}
				name := port.Name
				renamePort(container, port, "")
				renamePort(proxy, proxyPort, name)
			}
		}
	}
	for _, service := range services {
		if !hasTargetPort(service, intstr.FromString(proxyPort.Name)) && !hasTargetPort(service, intstr.FromInt32(proxyPort.ContainerPort)) {
			return fmt.Errorf("no targetPort of Service %s reaches the sidecar: use the name of the container port %d (spec.port), or the sidecar's port %d",
				service.Name, source.Port, proxyPort.ContainerPort)
		}
	}
	return nil
}

func hasTargetPort(service *corev1.Service, target intstr.IntOrString) bool {
	return slices.ContainsFunc(service.Spec.Ports, func(p corev1.ServicePort) bool { return p.TargetPort == target })
}

// renamePort changes the name of a container's port, and replaces the old name with the number in its probes and hooks.
func renamePort(container *corev1.Container, port *corev1.ContainerPort, name string) {
	replace := func(httpGet *corev1.HTTPGetAction, tcpSocket *corev1.TCPSocketAction) {
		if httpGet != nil && httpGet.Port == intstr.FromString(port.Name) {
			httpGet.Port = intstr.FromInt32(port.ContainerPort)
		}
		if tcpSocket != nil && tcpSocket.Port == intstr.FromString(port.Name) {
			tcpSocket.Port = intstr.FromInt32(port.ContainerPort)
		}
	}
	for _, probe := range []*corev1.Probe{container.StartupProbe, container.ReadinessProbe, container.LivenessProbe} {
		if probe != nil {
			replace(probe.HTTPGet, probe.TCPSocket)
		}
	}
	if lifecycle := container.Lifecycle; lifecycle != nil {
		for _, hook := range []*corev1.LifecycleHandler{lifecycle.PostStart, lifecycle.PreStop} {
			if hook != nil {
				replace(hook.HTTPGet, hook.TCPSocket)
			}
		}
	}
	port.Name = name
}
