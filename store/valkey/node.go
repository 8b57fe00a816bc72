package valkey

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/gomodule/redigo/redis"
	"golang.org/x/time/rate"

	"github.com/idemgate/idemgate/store/internal/batch"
	"github.com/idemgate/idemgate/store/internal/connection"
)

const (
	smallSenderCount, largeSenderCount = 4, 2
	// The extra connection is for health checks.
	poolSize = smallSenderCount + largeSenderCount + 1
)

// node is a primary, with its state, connections and queues.
type node struct {
	backend *Backend
	addr    string
	log     *slog.Logger
	group   *connection.Group
	monitor *connection.Monitor
	pool    *connection.Pool[*conn]
	// Large values have a separate queue, so that they do not delay small ones.
	smallLoop, largeLoop *batch.Loop

	// replicated is set once the node is known to have, or to have been, a replica.
	replicated  atomic.Bool
	eligibility atomic.Pointer[claimEligibility]
	// configDenied is set once the server has rejected CONFIG GET, so that its ACL log gets no further entries.
	configDenied atomic.Bool
	fullLog      rate.Sometimes
	capacity     capacity
	syncSet      syncSet

	mu sync.Mutex // serializes updates of eligibility, and guards the fields below
	// After a failed WAIT, replicasLagging is true until the replicas reach catchUpOffset, which the next INFO sets.
	replicasLagging bool
	catchUpOffset   int64
}

// claimEligibility holds the reasons why a node accepts no new claims. It still serves its existing records.
type claimEligibility struct {
	configErr, replicationErr error
}

func (b *Backend) newNode(addr string, replicated bool) *node {
	log := b.log.With("node", addr)
	n := &node{backend: b, addr: addr, log: log, group: connection.NewGroup(b.group.Context, log), monitor: connection.NewMonitor(log)}
	n.fullLog.Interval = connection.LogInterval
	n.replicated.Store(replicated)
	n.eligibility.Store(&claimEligibility{})
	n.pool = connection.NewPool(n.group.Context, poolSize, n.dial, log)
	n.smallLoop = batch.Start(b.options.Timeout, smallSenderCount, b.newSender, log)
	n.largeLoop = batch.Start(b.options.Timeout, largeSenderCount, b.newSender, log)
	n.group.Go(func() { n.monitor.Run(n.group.Context, n.checkHealth) })
	return n
}

func (n *node) close() {
	n.group.Stop()
	n.smallLoop.Close()
	n.largeLoop.Close()
	n.pool.Close()
}

// dial connects to the node, and inspects the server before any operation is sent.
func (n *node) dial(ctx context.Context) (*conn, error) {
	b := n.backend
	return b.dial(ctx, n.addr, b.options.Login, b.options.Database, func(c *conn, deadline time.Time) error {
		_, err := n.inspectServer(c, deadline)
		return err
	})
}

func (n *node) roundTrip() time.Duration { return n.pool.RoundTrip(n.backend.options.Timeout) }

func (n *node) checkHealth() error {
	err := n.pool.Probe(n.backend.checkDeadline(), func(c *conn) error {
		roundTrip, err := n.inspectServer(c, n.backend.checkDeadline())
		if err == nil {
			n.pool.RecordRoundTrip(roundTrip)
		}
		return err
	})
	if err != nil {
		n.backend.discovery.TriggerCheck()
		return err
	}
	eligibility := n.eligibility.Load()
	return cmp.Or(eligibility.configErr, eligibility.replicationErr)
}

// inspectServer returns an error if the server can serve no operation, and otherwise updates n.eligibility.
func (n *node) inspectServer(c *conn, deadline time.Time) (roundTrip time.Duration, err error) {
	start := time.Now()
	i, err := c.readInfo(deadline)
	if err != nil {
		return 0, err
	}
	roundTrip = time.Since(start)
	if err := i.checkUsable(); err != nil {
		return 0, err
	}
	c.hasIfEq = i.versionAtLeast("valkey_version", 8, 1)
	n.capacity.update(i)
	n.syncSet.update(i)
	onlineCount := i.countReplicasAt(0)
	if onlineCount > 0 {
		n.replicated.Store(true)
	}
	var eligibility claimEligibility
	options := &n.backend.options
	if n.requiredAcks() > 0 {
		// WAIT 0 returns immediately on a server that supports the command.
		if _, err = c.runCommand(deadline, "WAIT", "0", "1"); isServerError(err) {
			eligibility.replicationErr, err = n.waitUnavailableError(err), nil
		}
	} else if onlineCount == 0 && !options.AllowVolatile {
		var config info
		config, err = n.readFsyncConfig(c, deadline)
		eligibility.configErr = i.checkPersistence(config)
	}
	if err != nil {
		return 0, err
	}
	if !options.AllowEviction {
		eligibility.configErr = cmp.Or(i.checkEviction(), eligibility.configErr)
	}
	if eligibility.configErr != nil {
		eligibility.configErr = fmt.Errorf("%s is refused: %w", n.addr, eligibility.configErr)
	}
	n.updateEligibility(i, eligibility)
	return roundTrip, nil
}

// readFsyncConfig returns the settings that INFO omits, or none if CONFIG is unavailable.
func (n *node) readFsyncConfig(c *conn, deadline time.Time) (info, error) {
	if n.configDenied.Load() {
		return nil, nil
	}
	config, err := redis.StringMap(c.runCommand(deadline, "CONFIG", "GET", "appendfsync", "no-appendfsync-on-rewrite"))
	if isServerError(err) {
		// BUSY and LOADING are temporary, unlike an unknown or a forbidden command.
		if code, _, _ := strings.Cut(err.Error(), " "); code != "BUSY" && code != "LOADING" {
			n.configDenied.Store(true)
			return nil, nil
		}
	}
	return config, err
}

// updateEligibility adds the state of the replicas to eligibility, and publishes it.
func (n *node) updateEligibility(i info, eligibility claimEligibility) {
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.replicasLagging && n.catchUpOffset == 0 {
		n.catchUpOffset = i.parseInt("master_repl_offset")
	}
	if count, required := i.countReplicasAt(n.catchUpOffset), n.requiredAcks(); count < required {
		eligibility.replicationErr = cmp.Or(eligibility.replicationErr, n.tooFewReplicasError(count, required))
	} else {
		n.replicasLagging, n.catchUpOffset = false, 0
	}
	n.eligibility.Store(&eligibility)
}

func (n *node) requiredAcks() int {
	switch {
	case n.backend.options.Replicas >= 0:
		return n.backend.options.Replicas
	case n.replicated.Load():
		return 1
	}
	return 0
}

func (n *node) tooFewReplicasError(count, required int) error {
	return fmt.Errorf("%s has %d replicas in sync and a claim needs %d (store.replicas)", n.addr, count, required)
}

func (n *node) waitUnavailableError(cause error) error {
	return fmt.Errorf("%s rejects WAIT, which confirms that a replica has a claim: allow the command, or set store.replicas: 0 and accept that a failover can lose claims: %w", n.addr, cause)
}

// suspendClaims rejects claims with err until a health check finds that the replicas have caught up.
func (n *node) suspendClaims(err error) {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.replicasLagging = true
	n.eligibility.Store(&claimEligibility{configErr: n.eligibility.Load().configErr, replicationErr: err})
	n.monitor.TriggerCheck()
}

// triggerChecks schedules an early health check and discovery.
func (n *node) triggerChecks() {
	n.monitor.TriggerCheck()
	n.backend.discovery.TriggerCheck()
}
