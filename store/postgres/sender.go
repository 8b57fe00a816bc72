package postgres

import (
	"bytes"
	"context"
	"errors"
	"slices"
	"strconv"
	"time"

	"github.com/jackc/pgx/v5/pgconn"

	"github.com/idemgate/idemgate/store"
	"github.com/idemgate/idemgate/store/internal/batch"
)

const diskFullCode = "53100"

// sender executes a batch in one round trip: a transaction that inserts and updates, then one that reads.
// The read is last, so that each row is a final result and can be delivered before the next is decoded.
//
// Two batches cannot deadlock. Each inserts in id order and then updates in id order,
// and an update never waits for an insert, because the inserted row is not visible to it.
type sender struct {
	backend *Backend
	batch   *batch.Batch
	// calls are the incomplete operations, sorted by id.
	calls []call
	// commitUnconfirmed is true from sending a write transaction until its commit is acknowledged.
	commitUnconfirmed bool
	// committing is true once every statement before the commit has succeeded. An earlier error implies a rollback.
	committing bool
}

// call is the state of one operation across rounds.
type call struct {
	index int
	id    store.ID
	// reads and writes select the statements of the current round.
	reads, writes bool
	// swapped is set when the write matched a row, which is not yet committed.
	swapped bool
	// expired is set when the previous round read an expired row, which a claim must update rather than insert.
	expired bool
	// rejection is the error of a claim that may not write, if it finds no current value.
	rejection error
}

func (b *Backend) newSender() batch.Sender { return &sender{backend: b} }

func (s *sender) Send(b *batch.Batch) {
	s.batch, s.calls = b, s.calls[:0]
	for index, op := range b.Ops {
		// A swap of a known value almost always succeeds, so it reads only after a failure.
		s.calls = append(s.calls, call{index: index, id: op.ID, reads: op.Kind == store.Get || op.Old == nil})
	}
	slices.SortStableFunc(s.calls, func(a, b call) int { return bytes.Compare(a.id[:], b.id[:]) })
	for len(s.calls) > 0 {
		s.commitUnconfirmed, s.committing = false, false
		if err := s.sendRound(); err != nil {
			s.failCalls(err)
		}
		s.calls = slices.DeleteFunc(s.calls, func(c call) bool { return b.Ops[c.index] == nil })
		for i := range s.calls {
			s.calls[i].reads = true
		}
	}
}

func (s *sender) sendRound() error {
	// A round that starts later than this would time out in flight, which closes its connection.
	sendDeadline := s.batch.Deadline.Add(-s.backend.pool.RoundTrip(s.backend.options.Timeout))
	if !time.Now().Before(sendDeadline) {
		return batch.ErrExpired
	}
	return s.backend.pool.Use(sendDeadline, func(c *conn) error {
		ctx, cancel := context.WithDeadline(s.backend.group.Context, s.batch.Deadline)
		defer cancel()
		p := pipeline{conn: c}
		s.addWrites(&p)
		s.addReads(&p)
		if err := p.execute(ctx); err != nil {
			return err
		}
		for i := range s.calls {
			if c := &s.calls[i]; c.reads {
				s.completeRead(c, nil, 0)
			}
		}
		return nil
	})
}

func (s *sender) failCalls(err error) {
	s.backend.monitor.TriggerCheck()
	notAppliedErr := err
	serverErr, isServerErr := errors.AsType[*pgconn.PgError](err)
	if isServerErr && serverErr.Code == diskFullCode {
		notAppliedErr = batch.Full(err)
	} else if !errors.Is(err, store.ErrNotApplied) {
		notAppliedErr = batch.NotApplied(err)
	}
	rolledBack := isServerErr && serverErr.SeverityUnlocalized == "ERROR" && !s.committing
	for _, c := range s.calls {
		switch {
		case s.batch.Ops[c.index] == nil:
		case c.writes && s.commitUnconfirmed && !rolledBack:
			s.batch.Complete(c.index, err)
		default:
			s.batch.Complete(c.index, notAppliedErr)
		}
	}
}

// writeColumns holds the array parameters of one write statement.
type writeColumns struct {
	calls                  []*call
	ids, values, oldValues [][]byte
	ttls                   []int64
}

func (w *writeColumns) add(c *call, op *store.Op) {
	w.calls, w.ids, w.ttls = append(w.calls, c), append(w.ids, c.id[:]), append(w.ttls, op.TTL.Microseconds())
	w.values, w.oldValues = append(w.values, op.New), append(w.oldValues, op.Old)
}

func (w *writeColumns) markSwapped(columns [][]byte) {
	if i, found := slices.BinarySearchFunc(w.ids, columns[0], bytes.Compare); found {
		w.calls[i].swapped = true
	}
}

// addWrites adds the write transaction. Of several swaps of one row, only the first writes in this round.
func (s *sender) addWrites(p *pipeline) {
	var inserts, updates writeColumns
	var previous *call
	durabilityErr := *s.backend.durabilityErr.Load()
	for i := range s.calls {
		c := &s.calls[i]
		op := s.batch.Ops[c.index]
		isClaim := op.Kind == store.Swap && op.Old == nil
		if isClaim && durabilityErr != nil {
			c.rejection = batch.NotApplied(durabilityErr)
		}
		if c.writes = op.Kind == store.Swap && c.rejection == nil && (previous == nil || previous.id != c.id); c.writes {
			previous = c
			if isClaim && !c.expired {
				inserts.add(c, op)
			} else {
				updates.add(c, op)
			}
		}
		c.expired = false
	}
	if previous == nil {
		return
	}
	s.commitUnconfirmed = true
	p.add(beginStatement, nil)
	// lock_timeout precedes the client's deadline, so that a blocked write ends in a known rollback.
	p.add(writeSettingsStatement, nil, strconv.FormatInt(max(1, time.Until(s.batch.Deadline).Milliseconds()*3/4), 10))
	if inserts.calls != nil {
		p.add(insertStatement, inserts.markSwapped, inserts.ids, inserts.values, inserts.ttls)
	}
	if updates.calls != nil {
		p.add(updateStatement, updates.markSwapped, updates.ids, updates.values, updates.ttls, updates.oldValues)
	}
	p.onSuccess(func() { s.committing = true })
	p.add(commitStatement, nil)
	p.onSuccess(s.completeSwaps)
}

// completeSwaps runs when the commit is acknowledged.
func (s *sender) completeSwaps() {
	s.commitUnconfirmed = false
	for _, c := range s.calls {
		if c.swapped {
			s.batch.Ops[c.index].Swapped = true
			s.batch.Complete(c.index, nil)
		}
	}
}

func (s *sender) addReads(p *pipeline) {
	var ids [][]byte
	for i := range s.calls {
		if c := &s.calls[i]; c.reads {
			ids = append(ids, c.id[:])
		}
	}
	if ids == nil {
		return
	}
	p.add(beginStatement, nil)
	p.add(readSettingsStatement, nil)
	p.add(readStatement, s.handleRow, ids)
	p.add(commitStatement, nil)
}

func (s *sender) handleRow(columns [][]byte) {
	id, value := store.ID(columns[0]), columns[1]
	i, _ := slices.BinarySearchFunc(s.calls, id, func(c call, id store.ID) int { return bytes.Compare(c.id[:], id[:]) })
	for ; i < len(s.calls) && s.calls[i].id == id; i++ {
		c := &s.calls[i]
		if c.expired = value == nil; !c.expired {
			s.completeRead(c, value, decodeRemaining(columns[2]))
			// The row exists, so the end of the round must not report it as absent.
			c.reads = false
		}
	}
}

// completeRead completes c with the row's value, nil if there is none. A swap that did not write although
// the value equals its Old stays for the next round: the row had expired, or changed after the write statement.
func (s *sender) completeRead(c *call, value []byte, remaining time.Duration) {
	switch op := s.batch.Ops[c.index]; {
	case op == nil:
	case op.Kind == store.Get || !bytes.Equal(value, op.Old):
		op.Current, op.Remaining = bytes.Clone(value), remaining
		s.batch.Complete(c.index, nil)
	case c.rejection != nil:
		s.batch.Complete(c.index, c.rejection)
	}
}
