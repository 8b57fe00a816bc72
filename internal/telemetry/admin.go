package telemetry

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/http"
	"strings"
	"syscall"
	"time"

	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/idemgate/idemgate/internal/guard"
	"github.com/idemgate/idemgate/policy"
)

const (
	// maxScrapes limits concurrent collections, and therefore their memory. Further requests get 503.
	maxScrapes        = 4
	bindRetryInterval = 250 * time.Millisecond
)

// ServeAdmin serves /metrics, /readyz and /policies on a TCP address, which is released when Close returns.
//
// If the address is in use, binding is retried in the background: during a hot restart,
// the previous Envoy process holds it until after the new one has started.
func (t *Telemetry) ServeAdmin(address string) (io.Closer, error) {
	listener, err := net.Listen("tcp", address)
	if errors.Is(err, syscall.EADDRINUSE) {
		t.log.Warn("the admin address is in use; retrying until it is free", "address", address)
	} else if err != nil {
		return nil, fmt.Errorf("admin: %w", err)
	}
	ctx, cancel := context.WithCancel(context.Background())
	server := &adminServer{cancel: cancel, done: make(chan struct{}), server: http.Server{
		Handler:     t.adminHandler(),
		ReadTimeout: 10 * time.Second, WriteTimeout: time.Minute, IdleTimeout: 5 * time.Minute,
		MaxHeaderBytes: 16 << 10,
		ErrorLog:       slog.NewLogLogger(t.log.Handler(), slog.LevelWarn),
	}}
	guard.Go(t.log, func() {
		defer close(server.done)
		if listener == nil {
			if listener = retryListen(ctx, address); listener == nil {
				return
			}
			t.log.Info("the admin address is bound", "address", address)
		}
		if err := server.server.Serve(listener); !errors.Is(err, http.ErrServerClosed) {
			t.log.Error("the admin server stopped", "address", address, "error", err)
		}
	})
	return server, nil
}

// retryListen returns a listener on address, or nil once ctx is canceled.
func retryListen(ctx context.Context, address string) net.Listener {
	for ticks := time.Tick(bindRetryInterval); ; {
		select {
		case <-ticks:
		case <-ctx.Done():
			return nil
		}
		if listener, err := net.Listen("tcp", address); err == nil {
			return listener
		}
	}
}

type adminServer struct {
	server http.Server
	cancel context.CancelFunc
	done   chan struct{}
}

func (a *adminServer) Close() error {
	a.cancel()
	err := a.server.Close()
	<-a.done
	return err
}

func (t *Telemetry) adminHandler() http.Handler {
	mux := http.NewServeMux()
	mux.Handle("GET /metrics", promhttp.HandlerFor(t.registry, promhttp.HandlerOpts{MaxRequestsInFlight: maxScrapes}))
	mux.HandleFunc("GET /readyz", t.serveReadiness)
	mux.HandleFunc("GET /policies", t.servePolicies)
	return mux
}

// serveReadiness returns 200 during a store outage, unless the query has "strict". All replicas share the store,
// so a failing probe would remove all of them from service, including unguarded routes and cached replays.
func (t *Telemetry) serveReadiness(w http.ResponseWriter, r *http.Request) {
	sources := t.sources.list()
	var problems []string
	for _, source := range sources {
		if err := source.Store.Health(); err != nil {
			problems = append(problems, fmt.Sprintf("%s: the store is not usable: %v", source.Namespace, err))
		}
		if err := source.Policies.Err(); err != nil {
			problems = append(problems, fmt.Sprintf("%s: the policies did not reload; see /policies", source.Namespace))
		}
	}
	if len(sources) == 0 {
		problems = append(problems, "no filter configuration is loaded")
	}
	status, summary := http.StatusOK, "ready"
	if len(sources) == 0 || len(problems) > 0 && r.URL.Query().Has("strict") {
		status, summary = http.StatusServiceUnavailable, "not ready"
	}
	writePage(w, status, "text/plain; charset=utf-8", []byte(strings.Join(append([]string{summary}, problems...), "\n")))
}

type gatePage struct {
	Namespace string      `json:"namespace"`
	LoadedAt  time.Time   `json:"loadedAt"`
	Error     string      `json:"error,omitempty"`
	Routes    []routePage `json:"routes"`
}

type routePage struct {
	Policy         string      `json:"policy"`
	Name           string      `json:"name"`
	Match          string      `json:"match"`
	Mode           policy.Mode `json:"mode"`
	EnforcePercent int         `json:"enforcePercent"`
	Version        string      `json:"version"`
	Map            string      `json:"map"`
	Candidate      string      `json:"candidate,omitempty"`
}

func (t *Telemetry) servePolicies(w http.ResponseWriter, _ *http.Request) {
	gates := []gatePage{}
	for _, source := range t.sources.list() {
		gate := gatePage{Namespace: source.Namespace, LoadedAt: source.Policies.LoadedAt().UTC(), Routes: []routePage{}}
		if err := source.Policies.Err(); err != nil {
			gate.Error = err.Error()
		}
		for _, route := range source.Policies.Current().Routes() {
			gate.Routes = append(gate.Routes, routePage{
				Policy: route.Policy, Name: route.Name, Match: strings.TrimSpace(route.Method + " " + route.Path),
				Mode: route.Mode, EnforcePercent: route.EnforcePercent,
				Version: route.Fingerprint.Label, Map: route.Fingerprint.Map.ID().String(), Candidate: route.Candidate.Label,
			})
		}
		gates = append(gates, gate)
	}
	page, err := json.MarshalIndent(map[string][]gatePage{"gates": gates}, "", "  ")
	if err != nil {
		http.Error(w, err.Error(), http.StatusInternalServerError)
		return
	}
	writePage(w, http.StatusOK, "application/json", page)
}

func writePage(w http.ResponseWriter, status int, contentType string, page []byte) {
	w.Header().Set("Content-Type", contentType)
	w.Header().Set("X-Content-Type-Options", "nosniff")
	w.WriteHeader(status)
	// Write fails only if the client has disconnected.
	_, _ = w.Write(append(page, '\n'))
}
