package valkey

import (
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"github.com/gomodule/redigo/redis"
)

// syncSet tracks the replicas that acknowledge writes promptly. By default a claim waits for all of
// them, so that promoting any of them loses no claim. A replica that lags is left out until it has caught up.
type syncSet struct {
	size atomic.Int64

	mu sync.Mutex
	// After a replica has lagged, only those that reach minOffset count. The next INFO sets it.
	hasLagged bool
	minOffset int64
}

func (s *syncSet) update(i info) {
	s.mu.Lock()
	defer s.mu.Unlock()
	// The offset decreases if the primary restarts.
	if offset := i.parseInt("master_repl_offset"); s.hasLagged || offset < s.minOffset {
		s.hasLagged, s.minOffset = false, offset
		return
	}
	s.size.Store(int64(i.countReplicasAt(s.minOffset)))
}

// shrink leaves out the replicas that did not acknowledge a write in time.
func (s *syncSet) shrink(ackCount int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.hasLagged = true
	s.size.Store(int64(ackCount))
}

// ackCounts are the acknowledgements that a round waits for. It fails with fewer than required, and succeeds with fewer than preferred.
type ackCounts struct{ required, preferred int }

func (n *node) selectAckCounts() ackCounts {
	counts := ackCounts{required: n.requiredAcks()}
	if n.backend.options.Replicas < 0 && counts.required > 0 {
		counts.preferred = int(n.syncSet.size.Load())
	}
	return counts
}

// writeWaits buffers the WAIT commands. They time out before the client does, so that the connection stays usable.
func (c *conn) writeWaits(counts ackCounts, timeLeft time.Duration) {
	writeWait := func(count int, timeout time.Duration) {
		c.writeCommand("WAIT", strconv.Itoa(count), strconv.FormatInt(max(1, timeout.Milliseconds()), 10))
	}
	switch {
	case counts.preferred > counts.required:
		writeWait(counts.preferred, timeLeft/4)
		writeWait(counts.required, timeLeft/2)
	case counts.required > 0:
		writeWait(counts.required, timeLeft*3/4)
	}
}

// readWaits evaluates the replies to writeWaits, and suspends claims if too few replicas acknowledged.
// After a non-nil err the connection is unusable.
func (n *node) readWaits(c *conn, counts ackCounts) (replicationErr, err error) {
	if counts.preferred > counts.required {
		reply, serverErr, err := c.receive()
		if err != nil {
			return nil, err
		}
		if ackCount, err := redis.Int(reply, serverErr); err == nil && ackCount < counts.preferred {
			n.syncSet.shrink(ackCount)
		}
	}
	reply, serverErr, err := c.receive()
	if err != nil {
		return nil, err
	}
	if ackCount, err := redis.Int(reply, serverErr); err != nil {
		replicationErr = n.waitUnavailableError(err)
	} else if ackCount < counts.required {
		replicationErr = n.tooFewReplicasError(ackCount, counts.required)
	}
	if replicationErr != nil {
		n.suspendClaims(replicationErr)
	}
	return replicationErr, nil
}
