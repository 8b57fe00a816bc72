package valkey

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/idemgate/idemgate/store"
	"github.com/idemgate/idemgate/store/internal/batch"
	"github.com/idemgate/idemgate/store/internal/connection"
)

const (
	// A claim that loses as a plainSet needs a second round trip. That encoding is therefore used only in a batch of
	// at least plainSetMinBatch operations, after plainSetMinStreak consecutive successful claims, and when
	// plainSetMinRoundTrips round trips fit before the deadline.
	plainSetMinBatch      = 4
	plainSetMinStreak     = 16
	plainSetMinRoundTrips = 4
	// maxRounds bounds the redirections and changes of encoding of one operation.
	maxRounds = 8
)

// notAppliedCodes are the error codes with which a server rejects a command without executing it.
// Any other error may come from a proxy that had already forwarded the command.
var notAppliedCodes = []string{"BUSY", "CLUSTERDOWN", "EXECABORT", "LOADING", "MASTERDOWN", "MISCONF", "NOAUTH", "NOPERM", "NOREPLICAS", "READONLY", "TRYAGAIN", "WRONGTYPE"}

var errTooManyRedirects = batch.NotApplied(errors.New("too many redirections between Cluster nodes"))

// sender executes a batch in rounds. Each round is one pipeline to one primary.
type sender struct {
	backend *Backend
	batch   *batch.Batch
	// pending holds the calls for later rounds, and round those of the current one.
	pending, round []call
	// unanswered is the suffix of round whose replies have not been read.
	unanswered []call
	// unacknowledged holds the batch indexes of durable writes that await the reply to WAIT.
	unacknowledged []int
	claimStreak    int
}

func (b *Backend) newSender() batch.Sender { return &sender{backend: b} }

func (s *sender) Send(b *batch.Batch) {
	s.batch, s.pending = b, s.pending[:0]
	routes := s.backend.waitForRoutes(b.Deadline)
	timeLeft := time.Until(b.Deadline)
	for index, op := range b.Ops {
		if n := routes.findPrimary(&op.ID); n != nil {
			s.pending = append(s.pending, call{index: index, node: n, encoding: s.selectEncoding(op, n, timeLeft)})
		} else {
			b.Complete(index, batch.NotApplied(s.backend.routingError()))
		}
	}
	for len(s.pending) > 0 {
		s.sendRound(s.takeRound())
	}
}

func (s *sender) selectEncoding(op *store.Op, n *node, timeLeft time.Duration) encoding {
	switch {
	case op.Kind == store.Get:
		return scriptRead
	case op.New == nil:
		return scriptSwap
	case n.needsMeasurement(op):
		return measuredSwap
	case op.Old != nil:
		return plainSet
	case len(s.batch.Ops) >= plainSetMinBatch && s.claimStreak >= plainSetMinStreak && timeLeft > plainSetMinRoundTrips*n.roundTrip():
		return plainSet
	}
	return claimTransaction
}

// takeRound moves the pending calls for one node to round, and returns that node.
func (s *sender) takeRound() *node {
	n := s.pending[0].node
	s.round = s.round[:0]
	s.pending = slices.DeleteFunc(s.pending, func(c call) bool {
		if c.node == n {
			s.round = append(s.round, c)
		}
		return c.node == n
	})
	return n
}

func (s *sender) sendRound(n *node) {
	s.unanswered, s.unacknowledged = s.round, s.unacknowledged[:0]
	// A round that starts later than this would time out in flight, which closes its connection.
	sendDeadline := s.batch.Deadline.Add(-n.roundTrip())
	if !time.Now().Before(sendDeadline) {
		s.completeRound(batch.ErrExpired)
		return
	}
	sent := false
	err := n.pool.Use(sendDeadline, func(c *conn) error {
		sent = true
		return s.runPipeline(n, c)
	})
	if err == nil {
		return
	}
	n.triggerChecks()
	if sent {
		s.completeRound(fmt.Errorf("%s: %w", n.addr, err))
	} else {
		s.completeRound(batch.NotApplied(err))
	}
}

// completeRound completes the round's outstanding operations with err.
func (s *sender) completeRound(err error) {
	for _, c := range s.unanswered {
		s.batch.Complete(c.index, err)
	}
	for _, index := range s.unacknowledged {
		s.batch.Complete(index, err)
	}
	s.unanswered, s.unacknowledged = nil, s.unacknowledged[:0]
}

// runPipeline writes the round, then handles each reply before it decodes the next.
func (s *sender) runPipeline(n *node, c *conn) error {
	if err := c.socket.SetDeadline(s.batch.Deadline); err != nil {
		return err
	}
	eligibility, acks := n.eligibility.Load(), ackCounts{}
	if hasDurableWrite := s.writeRound(c, eligibility); hasDurableWrite && eligibility.replicationErr == nil {
		acks = n.selectAckCounts()
		c.writeWaits(acks, time.Until(s.batch.Deadline)-n.roundTrip())
	}
	if err := c.writer.Flush(); err != nil {
		return err
	}
	var demotedErr error
	for len(s.unanswered) > 0 {
		call := &s.unanswered[0]
		r, err := c.readResult(call)
		if err != nil {
			return err
		}
		s.unanswered = s.unanswered[1:]
		if r.serverErr == nil {
			s.handleResult(call, &r)
		} else if code := s.handleServerError(call, r.serverErr); code == "READONLY" {
			demotedErr = r.serverErr
		}
	}
	replicationErr := eligibility.replicationErr
	if acks.required > 0 {
		var err error
		if replicationErr, err = n.readWaits(c, acks); err != nil {
			return err
		}
	}
	s.completeRound(replicationErr)
	if demotedErr != nil {
		// The address may resolve to the new primary by now.
		n.pool.CloseIdle()
	}
	return demotedErr
}

// writeRound buffers the round's commands, and reports whether they include a durable write.
func (s *sender) writeRound(c *conn, eligibility *claimEligibility) (hasDurableWrite bool) {
	for i := range s.round {
		call := &s.round[i]
		op := s.batch.Ops[call.index]
		switch {
		case isClaim(op) && eligibility.configErr != nil:
			call.encoding, call.rejection = scriptRead, batch.NotApplied(eligibility.configErr)
		case isClaim(op) && op.Durable && eligibility.replicationErr != nil:
			call.encoding, call.rejection = scriptRead, batch.NotApplied(eligibility.replicationErr)
		case call.encoding == plainSet && !isClaim(op) && !c.hasIfEq:
			call.encoding = scriptSwap
		}
		hasDurableWrite = hasDurableWrite || (op.Durable && call.encoding != scriptRead)
		c.writeCall(call, op)
	}
	return hasDurableWrite
}

func (s *sender) handleResult(c *call, r *result) {
	op := s.batch.Ops[c.index]
	if isClaim(op) && r.swapped {
		s.claimStreak = min(s.claimStreak+1, plainSetMinStreak)
	} else if isClaim(op) {
		s.claimStreak = 0
	}
	op.Swapped, op.Current, op.Remaining = r.swapped, r.current, r.remaining
	if r.swapped {
		c.node.recordWrite(op)
	}
	switch {
	case r.err != nil:
		s.batch.Complete(c.index, r.err)
	case r.swapped && op.Durable:
		s.unacknowledged = append(s.unacknowledged, c.index)
	case r.swapped || r.current != nil:
		s.batch.Complete(c.index, nil)
	case c.encoding == plainSet && isClaim(op):
		c.encoding = claimTransaction
		s.retry(c)
	case c.encoding == plainSet:
		c.encoding = scriptSwap
		s.retry(c)
	default:
		s.batch.Complete(c.index, c.rejection)
	}
}

// retry queues a call that is known to have changed nothing.
func (s *sender) retry(c *call) {
	if c.roundCount++; c.roundCount < maxRounds {
		s.pending = append(s.pending, *c)
	} else {
		s.batch.Complete(c.index, errTooManyRedirects)
	}
}

// handleServerError retries or completes a call that received an error reply, and returns the error's code.
func (s *sender) handleServerError(c *call, serverErr error) (code string) {
	code, detail, _ := strings.Cut(serverErr.Error(), " ")
	if code == "EXECABORT" && strings.Contains(detail, "OOM ") {
		code = "OOM"
	}
	n := c.node
	err := fmt.Errorf("%s: %w", n.addr, serverErr)
	switch {
	case code == "NOSCRIPT" && !c.sendScript:
		c.sendScript = true
		s.retry(c)
	case code == "MOVED" || code == "ASK":
		s.followRedirect(c, code == "ASK", detail)
	case code == "OOM" && isClaim(s.batch.Ops[c.index]) && c.encoding != scriptRead:
		n.fullLog.Do(func() { n.log.Error("the store is full and rejects new keys: raise maxmemory or shorten retention") })
		c.encoding, c.rejection = scriptRead, batch.NoCapacity(err)
		s.retry(c)
	case code == "OOM" && c.encoding != measuredSwap && c.encoding != scriptRead && s.batch.Ops[c.index].Grows():
		c.encoding = measuredSwap
		s.retry(c)
	case code == "OOM" && c.encoding == plainSet:
		c.encoding = scriptSwap
		s.retry(c)
	case code == "OOM":
		s.batch.Complete(c.index, batch.NoCapacity(err))
	default:
		n.triggerChecks()
		if c.encoding == scriptRead || slices.Contains(notAppliedCodes, code) {
			err = batch.NotApplied(err)
		}
		s.batch.Complete(c.index, err)
	}
	return code
}

// followRedirect retries c at the endpoint in detail, which is "SLOT HOST:PORT" with no brackets around an IPv6 host.
func (s *sender) followRedirect(c *call, isAsk bool, detail string) {
	_, endpoint, _ := strings.Cut(detail, " ")
	host, port, found := strings.CutLast(endpoint, ":")
	if !found {
		s.batch.Complete(c.index, batch.NotApplied(errMalformed))
		return
	}
	target := s.backend.findOrAddNode(resolveEndpoint(strings.Trim(host, "[]"), port, c.node.addr))
	if target == nil {
		s.batch.Complete(c.index, batch.ErrClosed)
		return
	}
	if !isAsk {
		s.backend.discovery.TriggerCheck()
	}
	c.node, c.asking = target, isAsk
	s.retry(c)
}

// waitForRoutes waits until deadline for the first discovery to end.
func (b *Backend) waitForRoutes(deadline time.Time) *routes {
	if len(b.routes.Load().primaries) == 0 {
		connection.Sleep(b.group.Context, time.Until(deadline), b.firstDiscoveryDone)
	}
	return b.routes.Load()
}
