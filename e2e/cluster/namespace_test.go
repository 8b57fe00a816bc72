//go:build cluster

package cluster

import (
	"errors"
	"fmt"
	"slices"
	"testing"

	"github.com/idemgate/idemgate/internal/testutil"
)

type list[T any] struct{ Items []T }

type metadata struct{ Name, Namespace, UID, DeletionTimestamp string }

type service struct {
	Metadata metadata
	Spec     struct{ ClusterIP string }
}

type condition struct{ Type, Status string }

type pod struct {
	Metadata metadata
	Status   struct {
		PodIP                                    string
		Conditions                               []condition
		InitContainerStatuses, ContainerStatuses []containerStatus
	}
}

type containerStatus struct {
	Name, ContainerID string
	Ready             bool
	RestartCount      int
}

func (p pod) isReady() bool {
	return p.Metadata.DeletionTimestamp == "" && slices.Contains(p.Status.Conditions, condition{"Ready", "True"})
}

func (p pod) findContainer(name string) containerStatus {
	for _, c := range slices.Concat(p.Status.InitContainerStatuses, p.Status.ContainerStatuses) {
		if c.Name == name {
			return c
		}
	}
	return containerStatus{}
}

// namespace admits only pods that meet the "restricted" Pod Security Standard.
type namespace struct {
	*node
	t    *testing.T
	name string
}

// createNamespace returns a namespace whose workloads are deleted when the test ends.
func (n *node) createNamespace(t *testing.T, name string) *namespace {
	runCommand(t, "kubectl", "create", "-f", writeManifest(t,
		`{apiVersion: v1, kind: Namespace, metadata: {name: %s, labels: {pod-security.kubernetes.io/enforce: restricted}}}`, name))
	return n.adoptNamespace(t, name)
}

func (n *node) adoptNamespace(t *testing.T, name string) *namespace {
	ns := &namespace{n, t, name}
	t.Cleanup(func() {
		if t.Failed() {
			state, _ := tryCommand("kubectl", "--namespace", name, "get", "pods,events")
			t.Logf("namespace %s:\n%s", name, state)
			// The kubelet deletes a pod's logs with the pod.
			_, _ = tryCommand("cp", "-R", "/var/log/pods", "/var/log/pods-"+name)
		}
		ns.kubectl("delete", "deployments,statefulsets", "--all", "--wait=false")
		// The controller generates no Secret while any namespace has one of this name.
		ns.kubectl("delete", "secret", "idemgate-store", "--ignore-not-found")
	})
	return ns
}

func (ns *namespace) kubectl(args ...string) string {
	ns.t.Helper()
	return runCommand(ns.t, "kubectl", append([]string{"--namespace", ns.name}, args...)...)
}

func (ns *namespace) tryHelm(args ...string) (string, error) {
	return tryCommand("helm", append([]string{"--namespace", ns.name}, args...)...)
}

func (ns *namespace) helm(args ...string) {
	ns.t.Helper()
	_, err := ns.tryHelm(args...)
	testutil.Must(ns.t, err)
}

// createStoreSecret creates the Secret that docs/packaging.md describes.
func (ns *namespace) createStoreSecret() {
	ns.kubectl("create", "secret", "generic", "idemgate-store", "--from-literal=password=a-password", "--from-literal=seal="+testutil.Secret)
}

func (ns *namespace) listPods(selector string) []pod {
	ns.t.Helper()
	var pods list[pod]
	testutil.Must(ns.t, ns.get("/api/v1/namespaces/"+ns.name+"/pods?labelSelector="+selector, &pods))
	return pods.Items
}

// waitForPods returns the selected pods once there are exactly count, all ready and none of them in replaced.
func (ns *namespace) waitForPods(selector string, count int, replaced ...pod) []pod {
	ns.t.Helper()
	var pods []pod
	waitUntil(ns.t, fmt.Sprintf("%d ready pods with %s", count, selector), func() error {
		pods = ns.listPods(selector)
		isPending := func(p pod) bool {
			return !p.isReady() || slices.ContainsFunc(replaced, func(old pod) bool { return old.Metadata.UID == p.Metadata.UID })
		}
		if len(pods) != count || slices.ContainsFunc(pods, isPending) {
			return fmt.Errorf("the pods are %+v", pods)
		}
		return nil
	})
	return pods
}

// waitForService returns the address of a Service, once a new key gets a response through it.
func (ns *namespace) waitForService(name string) string {
	ns.t.Helper()
	var s service
	testutil.Must(ns.t, ns.get("/api/v1/namespaces/"+ns.name+"/services/"+name, &s))
	addr := s.Spec.ClusterIP + ":8080"
	waitUntil(ns.t, "the Service "+name, func() error {
		if result := sendPayment(ns.t, addr, newKey(), payment); result != executed {
			return errors.New(result)
		}
		return nil
	})
	return addr
}
