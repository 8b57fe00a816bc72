package main

import (
	"errors"
	"flag"
	"io/fs"
	"net"
	"net/http"
	"os"
	"os/signal"
	"syscall"
	"time"
)

const (
	// The contents of the drain file. Envoy's overload manager reads them as the pressure of a resource.
	servingPressure, drainingPressure = "0", "1"
	// beginTimeout is how long a preStop hook waits for a drain to begin. When a pod terminates, the kubelet
	// starts all containers' hooks together. When it restarts one container, no drain begins.
	beginTimeout = 10 * time.Second
	pollInterval = 100 * time.Millisecond
)

// agent runs beside the service. Its HTTP endpoints change no state, because the pod's network can reach them.
type agent struct {
	drainer
	drainFile, serviceAddr string
	// draining is closed when the drain begins, and drained when the containers may stop.
	draining, drained chan struct{}
}

func newAgent() *agent {
	return &agent{
		drainer:  drainer{client: &http.Client{Timeout: 10 * time.Second}},
		draining: make(chan struct{}), drained: make(chan struct{}),
	}
}

func runAgent(args []string) error {
	a := newAgent()
	flags := flag.NewFlagSet("agent", flag.ContinueOnError)
	listenAddr := flags.String("listen", "", "the `address` for the kubelet's probe and hooks")
	flags.StringVar(&a.drainFile, "drain-file", "", "the `file` that begin-drain writes")
	flags.StringVar(&a.serviceAddr, "service", "", "the service's `address`")
	flags.StringVar(&a.metricsAddr, "metrics", "", "the filter's admin `address`")
	flags.StringVar(&a.sidecarAdminAddr, "sidecar-admin", "", "the admin `address` of the Envoy sidecar")
	flags.StringVar(&a.istioAdminAddr, "istio-admin", "", "the admin `address` of Istio's proxy")
	flags.DurationVar(&a.shutdownDelay, "shutdown-delay", 0, "how long a drain accepts new connections")
	flags.DurationVar(&a.connectionTimeout, "connection-timeout", 0, "how long a drain waits for client connections")
	flags.DurationVar(&a.drainTimeout, "drain-timeout", 0, "how long a drain waits for attempts and saves")
	if err := flags.Parse(args); err != nil {
		return err
	}
	if _, err := os.Stat(a.drainFile); errors.Is(err, fs.ErrNotExist) {
		if err := replaceFile(a.drainFile, []byte(servingPressure)); err != nil {
			return err
		}
	}
	signals, failed := make(chan os.Signal, 1), make(chan error, 1)
	signal.Notify(signals, syscall.SIGTERM, os.Interrupt)
	server := &http.Server{Addr: *listenAddr, Handler: a.newHandler(), ReadHeaderTimeout: 10 * time.Second, IdleTimeout: time.Minute}
	go func() { failed <- server.ListenAndServe() }()
	go a.drainOnRequest()
	select {
	case err := <-failed:
		return err
	case <-signals:
		return nil
	}
}

// drainOnRequest waits for begin-drain, and then drains the pod.
func (a *agent) drainOnRequest() {
	for {
		if pressure, _ := os.ReadFile(a.drainFile); string(pressure) == drainingPressure {
			break
		}
		time.Sleep(pollInterval)
	}
	close(a.draining)
	start := time.Now()
	a.drain(start)
	close(a.drained)
	if a.istioAdminAddr != "" {
		a.stopIstioProxy(start)
	}
}

func (a *agent) newHandler() http.Handler {
	mux := http.NewServeMux()
	mux.HandleFunc("GET /ready", a.serveReady)
	mux.HandleFunc("GET /drained", a.serveDrained)
	return mux
}

// serveReady succeeds if the service accepts connections. The kubelet cannot probe a port on 127.0.0.1 itself.
func (a *agent) serveReady(w http.ResponseWriter, r *http.Request) {
	conn, err := new(net.Dialer).DialContext(r.Context(), "tcp", a.serviceAddr)
	if err != nil {
		http.Error(w, err.Error(), http.StatusServiceUnavailable)
		return
	}
	conn.Close()
}

// serveDrained blocks a preStop hook until its container may receive SIGTERM.
func (a *agent) serveDrained(_ http.ResponseWriter, r *http.Request) {
	select {
	case <-a.draining:
	case <-time.After(beginTimeout):
		return
	}
	select {
	case <-a.drained:
	case <-r.Context().Done():
	}
}
