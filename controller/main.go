// Idemgate-controller is the Kubernetes controller and the admission webhooks for idemgate's resources.
package main

import (
	"cmp"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"os/exec"

	"github.com/go-logr/logr"
	admissionv1 "k8s.io/api/admissionregistration/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/discovery"
	"k8s.io/client-go/rest"
	"k8s.io/klog/v2"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/client/config"
	"sigs.k8s.io/controller-runtime/pkg/log"

	"github.com/idemgate/idemgate/controller/api"
	"github.com/idemgate/idemgate/controller/internal/platform"
)

const usage = `usage:
  idemgate-controller run [FLAGS]                       run the reconcilers and the webhooks
  idemgate-controller record NAMESPACE/POLICY ARGS...   run "idemgate record ARGS..." with that policy's settings
  idemgate-controller trace NAMESPACE/POLICY ARGS...    run "idemgate trace ARGS..." with that policy's settings`

// configVariable overrides defaultConfigPath, where the platform chart mounts the configuration.
const (
	configVariable    = "IDEMGATE_CONTROLLER_CONFIG"
	defaultConfigPath = "/etc/idemgate/controller/config.json"
)

func main() {
	logger := logr.FromSlogHandler(slog.NewTextHandler(os.Stderr, nil))
	log.SetLogger(logger)
	klog.SetLogger(logger)

	err := errors.New(usage)
	switch args := os.Args[1:]; {
	case len(args) >= 1 && args[0] == "run":
		err = runManager(args[1:])
	case len(args) >= 2 && (args[0] == "record" || args[0] == "trace"):
		err = runCLI(args[0], args[1], args[2:])
	}
	if exit, ok := errors.AsType[*exec.ExitError](err); ok {
		os.Exit(exit.ExitCode())
	} else if err != nil {
		fmt.Fprintln(os.Stderr, "idemgate-controller:", err)
		os.Exit(2)
	}
}

// environment is the cluster and the platform's configuration.
type environment struct {
	rest *rest.Config
	// client has no cache.
	client   client.Client
	platform *platform.Platform
}

func newScheme() (*runtime.Scheme, error) {
	scheme := runtime.NewScheme()
	return scheme, errors.Join(corev1.AddToScheme(scheme), admissionv1.AddToScheme(scheme), api.AddToScheme(scheme))
}

func loadEnvironment() (*environment, error) {
	scheme, err := newScheme()
	if err != nil {
		return nil, err
	}
	e := &environment{}
	if e.rest, err = config.GetConfig(); err != nil {
		return nil, err
	}
	if e.client, err = client.New(e.rest, client.Options{Scheme: scheme}); err != nil {
		return nil, err
	}
	// client.New has validated the configuration.
	version, err := discovery.NewDiscoveryClientForConfigOrDie(e.rest).ServerVersion()
	if err != nil {
		return nil, err
	}
	e.platform, err = platform.Load(cmp.Or(os.Getenv(configVariable), defaultConfigPath), version.GitVersion)
	return e, err
}
