//go:build bench

package bench

import (
	"context"
	"encoding/base64"
	"encoding/binary"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"path/filepath"
	"strings"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"
	"google.golang.org/protobuf/encoding/protowire"

	"github.com/idemgate/idemgate/e2e/bench/page"
	"github.com/idemgate/idemgate/e2e/harness"
	"github.com/idemgate/idemgate/internal/testutil"
)

const (
	grpcPolicyFormat = `{apiVersion: idemgate/v1, name: payments, descriptorSet: %s, routes: {charge: {match: POST /demo.Payments/Charge, scope: shared}}}`
	labelCount       = 16
	// withoutVersionAttributes makes the processor treat any Envoy as one that cannot switch to full duplex.
	withoutVersionAttributes = "request_attributes: [xds.cluster_name, has(xds.cluster_name)]"
)

// rpcCall is one ChargeRequest of examples/grpc in one protocol.
type rpcCall struct{ name, contentType, body string }

func newRPCCalls() (jsonCall, grpcCall rpcCall) {
	appendField := func(b []byte, number protowire.Number, value string) []byte {
		return protowire.AppendString(protowire.AppendTag(b, number, protowire.BytesType), value)
	}
	message := appendField(protowire.AppendVarint(protowire.AppendTag(nil, 2, protowire.VarintType), 1200), 3, "usd")
	var labels []string
	for i := range labelCount {
		name, value := fmt.Sprint("label_", i), strings.Repeat("x", 32)
		message = appendField(message, 4, string(appendField(appendField(nil, 1, name), 2, value)))
		labels = append(labels, fmt.Sprintf("%q:%q", name, value))
	}
	frame := append(binary.BigEndian.AppendUint32([]byte{0}, uint32(len(message))), message...)
	return rpcCall{"JSON", "application/json", `{"amount":1200,"currency":"usd","labels":{` + strings.Join(labels, ",") + `}}`},
		rpcCall{"gRPC", "application/grpc", string(frame)}
}

// measureGRPC compares the CPU time that the filter adds to a first attempt in gRPC and in JSON, both over HTTP/2.
func measureGRPC(l *runner) string {
	var executionCount atomic.Int64
	upstream := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		executionCount.Add(1)
		_, _ = io.Copy(io.Discard, r.Body)
		contentType := r.Header.Get("Content-Type")
		w.Header().Set("Content-Type", contentType)
		if contentType == "application/json" {
			_, _ = io.WriteString(w, `{"id":"pay_1"}`)
			return
		}
		w.Header()["Content-Length"] = nil
		w.Header().Set(http.TrailerPrefix+"Grpc-Status", "0")
		_, _ = io.WriteString(w, "\x00\x00\x00\x00\x07\x0a\x05pay_1")
	}))
	upstream.Config.Protocols = new(http.Protocols)
	upstream.Config.Protocols.SetUnencryptedHTTP2(true)
	upstream.Start()
	l.t.Cleanup(upstream.Close)

	jsonCall, grpcCall := newRPCCalls()
	var rows []*row
	calls := map[*row]rpcCall{}
	addRows := func(name string, config harness.Config, variantCalls ...rpcCall) (added [2]*row) {
		var d *deployment
		for i, call := range variantCalls {
			if added[i] = (&row{workload: workload{name: call.name}, variant: variant{name: name}}); !l.filter.MatchString(added[i].String()) {
				continue
			}
			if d == nil {
				d = l.startHTTP2Deployment(config, upstream.Listener.Addr().String())
			}
			added[i].deployment, calls[added[i]], rows = d, call, append(rows, added[i])
		}
		return added
	}
	baseline := addRows(bare.name, harness.Config{Host: harness.Bare}, jsonCall, grpcCall)
	guarded := [][2]*row{
		addRows("Module", harness.Config{}, jsonCall, grpcCall),
		addRows("Module, relay", harness.Config{Relay: harness.RelayToService}, jsonCall, grpcCall),
		addRows("ext_proc", harness.Config{Host: harness.ExtProc}, jsonCall, grpcCall),
		addRows("ext_proc, relay", harness.Config{Host: harness.ExtProc, Relay: harness.RelayToService}, jsonCall, grpcCall),
	}
	addRows("ext_proc, buffered", harness.Config{Host: harness.ExtProc, Filter: withoutVersionAttributes}, jsonCall)
	addRows("ext_proc, relay, buffered", harness.Config{Host: harness.ExtProc, Relay: harness.RelayToService, Filter: withoutVersionAttributes}, jsonCall)
	if l.rows = rows; len(rows) == 0 {
		return ""
	}
	for round := range *rounds + 1 {
		for _, r := range rows {
			before := executionCount.Load()
			s, callCount := r.sendRPCLoad(calls[r], round)
			if executed := executionCount.Load() - before; executed != callCount {
				l.t.Fatalf("%v: the upstream received %d calls, expected %d", r, executed, callCount)
			}
			if round > 0 {
				r.samples = append(r.samples, s)
			}
		}
	}

	var goals []goal
	for _, pair := range guarded {
		addedCPU := func(i int) series { return pair[i].cpu().subtract(baseline[i].cpu()) }
		goals = append(goals, goal{name: pair[0].variant.name + ": CPU added to a gRPC call, relative to that added to a JSON one", ratio: addedCPU(1).divideBy(addedCPU(0)), atMost: 1})
	}
	table := [][]string{{"Case", "Variant", "CPU of Envoy and the processor, µs"}}
	for _, r := range rows {
		table = append(table, []string{r.workload.name, r.variant.name, r.cpu().String()})
	}
	return formatGoalTable(goals...) + page.Table(table) + "\n" + l.describeConditions()
}

func (l *runner) startHTTP2Deployment(config harness.Config, upstreamAddr string) *deployment {
	descriptorSet := harness.ReadFile(l.t, filepath.Join(testutil.Root(), "examples/grpc/demo/payments.binpb"))
	config.Policy = fmt.Sprintf(grpcPolicyFormat, base64.StdEncoding.EncodeToString([]byte(descriptorSet)))
	config.Service, config.Clusters = upstreamAddr, harness.Cluster("http2", upstreamAddr, harness.HTTP2)
	config.Routes, config.Settings = "[{match: {prefix: /}, route: {cluster: http2}}]", `store: {url: "memory://?size=1Gi"}`
	if config.Relay != harness.NoRelay {
		config.Settings += "\nrelay: {cluster: http2, protocol: http2}"
	}
	d := &deployment{t: l.t, gateway: harness.Start(l.t, config)}
	d.pids[inEnvoy] = []int{d.gateway.Envoy.Pid()}
	if d.gateway.Processor != nil {
		d.pids[inProcessor] = []int{d.gateway.Processor.Pid()}
	}
	return d
}

// sendRPCLoad sends first attempts for the duration of one measurement.
func (r *row) sendRPCLoad(call rpcCall, round int) (s sample, callCount int64) {
	d := r.deployment
	client, stopCPU, deadline := harness.NewClient(d.t, harness.HTTP2), d.startCPU(), time.Now().Add(scaleDuration(1))
	var counter atomic.Int64
	var group errgroup.Group
	for range connections {
		group.Go(func() error {
			for time.Now().Before(deadline) {
				request := harness.Request{
					Path: "/demo.Payments/Charge", Key: fmt.Sprint(call.name, round, "-", counter.Add(1)), Body: call.body,
					Header: http.Header{"Content-Type": {call.contentType}},
				}
				response, err := client.Do(context.Background(), d.gateway.Addr, request)
				if err != nil {
					return err
				}
				if !strings.Contains(response.Body, "pay_1") {
					return fmt.Errorf("%v got %v", r, response)
				}
			}
			return nil
		})
	}
	testutil.Must(d.t, group.Wait())
	for processRole, used := range stopCPU() {
		s.cpu[processRole] = toMicroseconds(used) / float64(counter.Load())
	}
	return s, counter.Load()
}
