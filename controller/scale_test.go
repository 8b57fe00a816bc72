//go:build bench

package main

import (
	"fmt"
	"testing"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/idemgate/idemgate/controller/api"
	"github.com/idemgate/idemgate/internal/testutil"
)

const (
	policiesPerNamespace = 10
	changeCount          = 200
)

// TestScale reports the controller's memory, and its CPU time for one change of a policy: the admission, the
// ConfigMap and the status. One requirement selects every namespace.
func TestScale(t *testing.T) {
	c := startCluster(t)
	c.installPlatform(t, "valkey.enabled=true")
	c.apply(t, requirementManifest, "all", "{namespaceSelector: {}, rules: [{match: POST /v1/payments}]}")
	createdCount := 0
	for _, namespaceCount := range []int{20, 200} {
		var group errgroup.Group
		group.SetLimit(4)
		for ; createdCount < namespaceCount; createdCount++ {
			namespace := fmt.Sprint("team-", createdCount)
			c.createNamespace(t, namespace, selectedLabels)
			for i := range policiesPerNamespace {
				name := fmt.Sprint("service-", i)
				c.apply(t, serviceManifest, namespace, name, "http")
				resource := parseObjects(t, fmt.Sprintf(policyManifest, namespace, name, "targetRefs: [{kind: Service, name: "+name+"}], "+paymentRoutes))[0]
				group.Go(func() error { return c.Create(t.Context(), resource) })
			}
		}
		testutil.Must(t, group.Wait())
		c.waitUntilReconciled(t, namespaceCount*policiesPerNamespace)

		startSeconds := c.controller.readMetric(t, "process_cpu_seconds_total")
		startAllocated := c.controller.readMetric(t, "go_memstats_alloc_bytes_total")
		for i := range changeCount {
			resource := &api.IdempotencyPolicy{ObjectMeta: metav1.ObjectMeta{Namespace: fmt.Sprint("team-", i%20), Name: fmt.Sprint("service-", i/20)}}
			testutil.Must(t, c.mergePatch(t, resource, "{spec: {defaults: {retention: %dh}}}", namespaceCount))
			c.waitForCondition(t, resource.Namespace, resource.Name, api.Programmed, "NoProxies")
		}
		t.Logf("%d policies in %d namespaces: %.0f MiB resident; for one change, %.1f ms of CPU time and %.0f KiB allocated",
			namespaceCount*policiesPerNamespace, namespaceCount, c.controller.readMetric(t, "process_resident_memory_bytes")/(1<<20),
			(c.controller.readMetric(t, "process_cpu_seconds_total")-startSeconds)*1000/changeCount,
			(c.controller.readMetric(t, "go_memstats_alloc_bytes_total")-startAllocated)/1024/changeCount)
	}
}

func (c *cluster) waitUntilReconciled(t *testing.T, policyCount int) {
	var policies api.IdempotencyPolicyList
	testutil.Must(t, c.List(t.Context(), &policies))
	for _, resource := range policies.Items {
		c.waitForCondition(t, resource.Namespace, resource.Name, api.Programmed, "NoProxies")
	}
	var configMaps corev1.ConfigMapList
	testutil.Must(t, c.List(t.Context(), &configMaps, client.HasLabels{api.PolicyLabel}))
	if len(configMaps.Items) != policyCount {
		t.Fatalf("got %d ConfigMaps, expected %d", len(configMaps.Items), policyCount)
	}
}
