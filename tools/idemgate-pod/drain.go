package main

import (
	"errors"
	"fmt"
	"io"
	"log"
	"net/http"
	"strconv"
	"strings"
	"syscall"
	"time"
)

// drainer waits for the requests and attempts in a terminating pod.
type drainer struct {
	client *http.Client
	// Exactly one of sidecarAdminAddr and istioAdminAddr is set.
	metricsAddr, sidecarAdminAddr, istioAdminAddr string
	// Each duration is measured from the start of the drain.
	shutdownDelay, connectionTimeout, drainTimeout time.Duration
}

// drain returns when nothing is in flight, or at drainTimeout.
func (d *drainer) drain(start time.Time) {
	time.Sleep(d.shutdownDelay)
	if d.sidecarAdminAddr != "" {
		// With the listener closed and no connection left, no request can start after the last check.
		if _, err := d.sendRequest(http.MethodPost, d.sidecarAdminAddr, "/drain_listeners"); err != nil {
			log.Printf("closing Envoy's listener: %v", err)
		}
		d.waitForZero(d.sidecarAdminAddr, "/stats?filter=^http.service.downstream_cx_active$", "http.service.downstream_cx_active", start.Add(d.connectionTimeout))
	}
	// This gauge includes the attempts whose client has disconnected, and the pending saves.
	d.waitForZero(d.metricsAddr, "/metrics", "idemgate_open_exchanges", start.Add(d.drainTimeout))
	log.Printf("the drain ended after %v", time.Since(start).Round(time.Millisecond))
}

// stopIstioProxy ends the proxy's terminationDrainDuration early, because Istio otherwise waits for all of
// drainTimeout. The service keeps its outbound connections until connectionTimeout.
func (d *drainer) stopIstioProxy(start time.Time) {
	time.Sleep(time.Until(start.Add(d.connectionTimeout)))
	d.waitForZero(d.metricsAddr, "/metrics", "idemgate_open_exchanges", start.Add(d.drainTimeout))
	if _, err := d.sendRequest(http.MethodPost, d.istioAdminAddr, "/quitquitquit"); err != nil {
		log.Printf("stopping Istio's proxy: %v", err)
	}
}

// waitForZero polls until the gauge is zero, its process is not listening, or the deadline passes.
// Any other error counts as a nonzero value.
func (d *drainer) waitForZero(addr, path, gauge string, deadline time.Time) {
	for {
		value, err := d.readGauge(addr, path, gauge)
		if err == nil && value == 0 || errors.Is(err, syscall.ECONNREFUSED) {
			return
		}
		if !time.Now().Before(deadline) {
			log.Printf("timed out waiting for %s to be 0: value %v, error %v", gauge, value, err)
			return
		}
		time.Sleep(pollInterval)
	}
}

// readGauge returns the first sample of a gauge, in Prometheus's text format or Envoy's.
func (d *drainer) readGauge(addr, path, gauge string) (float64, error) {
	page, err := d.sendRequest(http.MethodGet, addr, path)
	if err != nil {
		return 0, err
	}
	for line := range strings.Lines(page) {
		if strings.HasPrefix(line, gauge) {
			fields := strings.Fields(line)
			return strconv.ParseFloat(fields[len(fields)-1], 64)
		}
	}
	return 0, fmt.Errorf("GET %s: no sample of %s", path, gauge)
}

func (d *drainer) sendRequest(method, addr, path string) (body string, err error) {
	request, err := http.NewRequest(method, "http://"+addr+path, nil)
	if err != nil {
		return "", err
	}
	response, err := d.client.Do(request)
	if err != nil {
		return "", err
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		return "", fmt.Errorf("%s %s: %s", method, path, response.Status)
	}
	content, err := io.ReadAll(response.Body)
	return string(content), err
}
