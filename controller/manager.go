package main

import (
	"crypto/tls"
	"errors"
	"flag"
	"fmt"
	"net"
	"net/http"
	"slices"
	"strconv"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/labels"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/manager/signals"
	metrics "sigs.k8s.io/controller-runtime/pkg/metrics/server"
	"sigs.k8s.io/controller-runtime/pkg/webhook"

	"github.com/idemgate/idemgate/controller/api"
	"github.com/idemgate/idemgate/controller/internal/admission"
	"github.com/idemgate/idemgate/controller/internal/provision"
	"github.com/idemgate/idemgate/controller/internal/reconcile"
)

func runManager(args []string) error {
	flags := flag.NewFlagSet("run", flag.ExitOnError)
	webhookAddress := flags.String("webhook-address", ":9443", "the address of the webhooks")
	metricsAddress := flags.String("metrics-address", ":8080", "the address of /metrics")
	healthAddress := flags.String("health-address", ":8081", "the address of /readyz")
	if err := flags.Parse(args); err != nil {
		return err
	}
	host, portText, err := net.SplitHostPort(*webhookAddress)
	port, portErr := strconv.Atoi(portText)
	if err := errors.Join(err, portErr); err != nil {
		return fmt.Errorf("--webhook-address: %w", err)
	}
	e, err := loadEnvironment()
	if err != nil {
		return err
	}
	hasMetricsPort, err := labels.Parse(api.MetricsPortLabel)
	if err != nil {
		return err
	}
	certificate := &provision.Certificate{Client: e.client, Namespace: e.platform.Namespace, Name: e.platform.Name}
	mgr, err := manager.New(e.rest, manager.Options{
		Scheme: e.client.Scheme(),
		Cache: cache.Options{
			DefaultTransform: cache.TransformStripManagedFields(),
			ByObject: map[client.Object]cache.ByObject{
				&corev1.Pod{}:       {Label: hasMetricsPort, Transform: trimPod},
				&corev1.ConfigMap{}: {Label: labels.SelectorFromSet(labels.Set{api.ManagedByLabel: api.ControllerName})},
				&corev1.Secret{}:    {Field: fields.OneTermEqualSelector("metadata.name", e.platform.Defaults.Store.Secret.Name)},
			},
		},
		Client:         client.Options{Cache: &client.CacheOptions{Unstructured: true}},
		LeaderElection: true, LeaderElectionID: e.platform.Name, LeaderElectionNamespace: e.platform.Namespace,
		// A changed overrideMode arrives as a rolling update, so the successor must take over promptly.
		LeaderElectionReleaseOnCancel: true, RetryPeriod: new(time.Second),
		Metrics:                metrics.Options{BindAddress: *metricsAddress},
		HealthProbeBindAddress: *healthAddress,
		WebhookServer: webhook.NewServer(webhook.Options{Host: host, Port: port, TLSOpts: []func(*tls.Config){
			func(config *tls.Config) { config.GetCertificate = certificate.GetCertificate },
		}}),
	})
	if err != nil {
		return err
	}
	(&admission.Webhooks{Platform: e.platform, Reader: e.client}).Register(mgr.GetWebhookServer())
	err = errors.Join(
		mgr.Add(certificate),
		mgr.AddReadyzCheck("certificate", func(*http.Request) error { _, err := certificate.GetCertificate(nil); return err }),
		provision.RegisterSecrets(mgr, e.platform),
		reconcile.Register(mgr, e.platform))
	if err != nil {
		return err
	}
	return mgr.Start(signals.SetupSignalHandler())
}

// trimPod keeps only the fields that the reconcilers read, since pods are most of the cache.
func trimPod(object any) (any, error) {
	pod, ok := object.(*corev1.Pod)
	if !ok {
		return object, nil
	}
	return &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{
			Namespace: pod.Namespace, Name: pod.Name, UID: pod.UID, ResourceVersion: pod.ResourceVersion, DeletionTimestamp: pod.DeletionTimestamp,
			Labels: pod.Labels, Annotations: map[string]string{
				api.RevisionAnnotation: pod.Annotations[api.RevisionAnnotation], api.PodSettingsAnnotation: pod.Annotations[api.PodSettingsAnnotation],
			},
		},
		Status: corev1.PodStatus{
			Phase: pod.Status.Phase, PodIP: pod.Status.PodIP,
			Conditions: slices.DeleteFunc(slices.Clone(pod.Status.Conditions), func(c corev1.PodCondition) bool { return c.Type != corev1.PodReady }),
		},
	}, nil
}
