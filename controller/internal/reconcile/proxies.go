package reconcile

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"slices"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/idemgate/idemgate/controller/api"
	"github.com/idemgate/idemgate/controller/internal/platform"
)

// Envoy Gateway's labels on the pods of a Gateway.
const (
	gatewayNameLabel      = "gateway.envoyproxy.io/owning-gateway-name"
	gatewayNamespaceLabel = "gateway.envoyproxy.io/owning-gateway-namespace"
)

const (
	maxConcurrentPolls = 16
	maxPageSize        = 16 << 20
)

// pollClient uses no HTTP proxy and follows no redirect, so that it connects only to the pod.
var pollClient = &http.Client{
	Timeout:       2 * time.Second,
	Transport:     &http.Transport{DisableKeepAlives: true},
	CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
}

// bypassError reports a Service whose requests do not reach its pods' sidecars.
type bypassError struct{ error }

func (r *reconciler) listServiceProxies(ctx context.Context, e *evaluation) ([]corev1.Pod, error) {
	pods, err := r.listInjectedPods(ctx, e.resource)
	if err != nil {
		return nil, err
	}
	hasSidecar := slices.ContainsFunc(pods, func(pod corev1.Pod) bool { return pod.Labels[api.InjectLabel] == platform.Sidecar })
	for _, target := range e.source.TargetRefs {
		var service corev1.Service
		if err := r.client.Get(ctx, client.ObjectKey{Namespace: e.resource.Namespace, Name: target.Name}, &service); err != nil {
			return nil, err
		}
		if err := r.platform.CheckBypass(e.source, &service); err != nil && hasSidecar {
			return nil, bypassError{err}
		}
	}
	return pods, nil
}

// listGatewayProxies returns the pods of the Gateways that the policy's routes name as parents.
func (r *reconciler) listGatewayProxies(ctx context.Context, e *evaluation) (pods []corev1.Pod, err error) {
	visited := map[client.ObjectKey]bool{}
	for _, target := range e.source.TargetRefs {
		route := api.NewObject(api.GatewayAPI.WithKind(target.Kind))
		if err := r.client.Get(ctx, client.ObjectKey{Namespace: e.resource.Namespace, Name: target.Name}, route); err != nil {
			return nil, err
		}
		parents, _, _ := unstructured.NestedSlice(route.Object, "spec", "parentRefs")
		for _, item := range parents {
			parent, _ := item.(map[string]any)
			name, _ := parent["name"].(string)
			namespace, _ := parent["namespace"].(string)
			key := client.ObjectKey{Namespace: cmp.Or(namespace, e.resource.Namespace), Name: name}
			if parent["kind"] != "Gateway" || visited[key] {
				continue
			}
			visited[key] = true
			found, err := r.listActivePods(ctx, r.platform.Gateway.Namespace, client.MatchingLabels{gatewayNamespaceLabel: key.Namespace, gatewayNameLabel: key.Name})
			if err != nil {
				return nil, err
			}
			pods = append(pods, found...)
		}
	}
	return pods, nil
}

// pollProxies returns the number of pods that are ready or respond, and a message for each of them that does not
// enforce revision. Any other pod receives no requests, and reads the current files when its proxy starts.
func pollProxies(ctx context.Context, pods []corev1.Pod, source *platform.Policy, revision string) (proxyCount int, problems []string) {
	pages, errs := make([]*policiesPage, len(pods)), make([]error, len(pods))
	var group errgroup.Group
	group.SetLimit(maxConcurrentPolls)
	for i := range pods {
		group.Go(func() error {
			pages[i], errs[i] = fetchPolicies(ctx, &pods[i])
			return nil
		})
	}
	_ = group.Wait()
	for i, pod := range pods {
		err := errs[i]
		switch injected := pod.Annotations[api.PodSettingsAnnotation]; {
		case err != nil && !isReady(&pod):
			continue
		case !source.IsGateway && injected != source.FormatPodSettings():
			err = fmt.Errorf("it must be replaced, because it was created with %s", injected)
		case err == nil:
			err = pages[i].check(revision)
		}
		if proxyCount++; err != nil {
			problems = append(problems, fmt.Sprintf("pod %s: %.300v", pod.Name, err))
		}
	}
	slices.Sort(problems)
	return proxyCount, problems
}

func isReady(pod *corev1.Pod) bool {
	return slices.ContainsFunc(pod.Status.Conditions, func(c corev1.PodCondition) bool { return c.Type == corev1.PodReady && c.Status == corev1.ConditionTrue })
}

// policiesPage is the response of a proxy's /policies. It has one gate for each filter configuration.
type policiesPage struct {
	Gates []struct {
		Error  string
		Routes []struct{ Policy, Name string }
	}
}

func fetchPolicies(ctx context.Context, pod *corev1.Pod) (*policiesPage, error) {
	if pod.Status.PodIP == "" {
		return nil, errors.New("it has no address")
	}
	address := net.JoinHostPort(pod.Status.PodIP, pod.Labels[api.MetricsPortLabel])
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, "http://"+address+"/policies", nil)
	if err != nil {
		return nil, err
	}
	// The messages omit the cause, whose text can differ on each poll and would cause a status write each time.
	response, err := pollClient.Do(request)
	if err != nil {
		return nil, fmt.Errorf("%s does not respond to the controller", request.URL)
	}
	defer response.Body.Close()
	var page policiesPage
	if response.StatusCode != http.StatusOK || json.NewDecoder(io.LimitReader(response.Body, maxPageSize)).Decode(&page) != nil {
		return nil, fmt.Errorf("%s returned status %d without a list of policies", request.URL, response.StatusCode)
	}
	return &page, nil
}

// check returns nil if the proxy has loaded revision, and no other revision of the same resource. A gateway keeps
// the previous configuration until its listener has drained.
func (p *policiesPage) check(revision string) error {
	uid, _, _ := strings.Cut(revision, ".")
	result := errors.New("it has not loaded the policy")
	for _, gate := range p.Gates {
		for _, route := range gate.Routes {
			switch loaded, ok := platform.ParseRevision(route.Policy, route.Name); {
			case !ok || !strings.HasPrefix(loaded, uid):
			case loaded != revision && gate.Error != "":
				return fmt.Errorf("it rejected the policy: %s", gate.Error)
			case loaded != revision:
				return errors.New("it still enforces an earlier revision")
			default:
				result = nil
			}
		}
	}
	return result
}
