package chaos

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/idemgate/idemgate/e2e/harness"
	"github.com/idemgate/idemgate/internal/testutil/testserver"
)

// A faultType injects one kind of fault into a random target.
type faultType struct {
	kind   string
	inject func() (target string, restore func())
}

// A faultInjector injects pairs of overlapping faults: one in the store and one in a gateway.
type faultInjector struct {
	*deployment
	history *history
	random  *rand.Rand
	// Fault types are drawn without replacement, so that each occurs once before any repeats.
	pendingStoreFaults, pendingGatewayFaults []faultType
}

func pickRandom[T any](random *rand.Rand, from []T) T { return from[random.IntN(len(from))] }

func (n *faultInjector) drawFault(pending *[]faultType, all func() []faultType) faultType {
	if len(*pending) == 0 {
		*pending = all()
		n.random.Shuffle(len(*pending), func(i, j int) { (*pending)[i], (*pending)[j] = (*pending)[j], (*pending)[i] })
	}
	next := (*pending)[0]
	*pending = (*pending)[1:]
	return next
}

// injectFaultPair injects two faults in random order. Their random durations, which can exceed the lease, are the test's
// input.
func (n *faultInjector) injectFaultPair() {
	faultTypes := []faultType{n.drawFault(&n.pendingStoreFaults, n.listStoreFaults), n.drawFault(&n.pendingGatewayFaults, n.listGatewayFaults)}
	if n.random.IntN(2) == 0 {
		slices.Reverse(faultTypes)
	}
	sleepUpTo := func(maxLatency time.Duration) { time.Sleep(time.Duration(n.random.Int64N(int64(maxLatency)))) }
	restoreFirst := n.inject(faultTypes[0])
	sleepUpTo(lease / 4)
	restoreSecond := n.inject(faultTypes[1])
	sleepUpTo(lease * 3 / 2)
	restoreFirst()
	restoreSecond()
	n.store.WaitUntilConverged()
	n.checkAlive()
}

func (n *faultInjector) inject(b faultType) (restore func()) {
	start := n.history.now()
	target, undo := b.inject()
	return func() {
		undo()
		appendEvent(n.history, &n.history.faults, fault{b.kind, target, start, n.history.now()})
	}
}

func (n *faultInjector) listGatewayFaults() []faultType {
	newProcessFault := func(kind string, servers []*harness.Server, inject func(*harness.Server) func()) faultType {
		return faultType{kind, func() (string, func()) {
			server := pickRandom(n.random, servers)
			return server.String(), inject(server)
		}}
	}
	kill := func(s *harness.Server) func() { s.Kill(); return s.Start }
	freeze := func(s *harness.Server) func() { s.Freeze(); return s.Thaw }
	var envoys, processors []*harness.Server
	for _, g := range n.gateways {
		envoys = append(envoys, &g.Envoy.Server)
		if g.Processor != nil {
			processors = append(processors, g.Processor)
		}
	}
	faultTypes := []faultType{newProcessFault("Envoy killed", envoys, kill), newProcessFault("Envoy frozen", envoys, freeze)}
	if len(processors) > 0 {
		faultTypes = append(faultTypes, newProcessFault("processor killed", processors, kill), newProcessFault("processor frozen", processors, freeze))
	}
	return faultTypes
}

func (n *faultInjector) listStoreFaults() []faultType {
	newPrimaryFault := func(kind string, inject func(*testserver.Node) func()) faultType {
		return faultType{kind, func() (string, func()) {
			n.store.WaitUntilConverged()
			node := pickRandom(n.random, n.store.Primaries())
			return node.Addr, inject(node)
		}}
	}
	faultTypes := []faultType{
		newPrimaryFault("store killed", func(node *testserver.Node) func() { node.Kill(); return node.Start }),
		newPrimaryFault("store frozen", func(node *testserver.Node) func() { node.Freeze(); return node.Thaw }),
		n.newNetworkFault("network partitioned", (*link).partition),
		// The delay is close to the store's timeout, so that some operations succeed and others time out.
		n.newNetworkFault("replies delayed", func(l *link) func() { return l.addToxic("latency", "downstream", `"latency":400,"jitter":300`) }),
		// These commands are applied after their sender has timed out.
		n.newNetworkFault("commands delayed", func(l *link) func() { return l.addToxic("latency", "upstream", `"latency":900,"jitter":600`) }),
		n.newNetworkFault("replies lost", func(l *link) func() { return l.addToxic("timeout", "downstream", `"timeout":0`) }),
	}
	if n.replicated {
		faultTypes = append(faultTypes, faultType{"failover", func() (string, func()) {
			node := n.store.Failover()
			return node.Addr, node.Start
		}})
	}
	return faultTypes
}

// newNetworkFault affects one node's link, or the links of one to three gateways.
func (n *faultInjector) newNetworkFault(kind string, inject func(*link) func()) faultType {
	return faultType{kind, func() (string, func()) {
		count := 1
		if !n.replicated {
			count += n.random.IntN(len(n.links))
		}
		var names []string
		var restores []func()
		for _, i := range n.random.Perm(len(n.links))[:count] {
			names, restores = append(names, n.links[i].proxy.Name), append(restores, inject(n.links[i]))
		}
		return fmt.Sprint(names), func() {
			for _, restore := range restores {
				restore()
			}
		}
	}}
}
