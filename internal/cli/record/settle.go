package record

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/spf13/cobra"
	"golang.org/x/sync/errgroup"

	"github.com/idemgate/idemgate/internal/httpmsg"
	"github.com/idemgate/idemgate/store"
)

// instruction is the outcome that an operator has established for one record.
type instruction struct {
	// identity has only its ID, unless the record was named by its key.
	identity store.Identity
	executed bool
	// response is nil if it is not known.
	response *httpmsg.Response
	reason   string
}

// settleAll applies instructions, or without --yes lists what they would change.
func (r *resolution) settleAll(cmd *cobra.Command, s *session, instructions []instruction) error {
	out, results := newListing(cmd, r.json, true), &resultCounts{}
	group, ctx := errgroup.WithContext(s.ctx)
	group.SetLimit(maxConcurrentWrites)
	for i := 0; i < len(instructions) && ctx.Err() == nil; i++ {
		group.Go(func() error {
			view, err := r.settle(s, &instructions[i])
			results.add(view.Result)
			return errors.Join(err, out.addView(view))
		})
	}
	err := errors.Join(cmp.Or(group.Wait(), s.ctx.Err()), out.close())
	if r.yes {
		out.printNote("Resolved %d, marked %d as executed, and deleted %d.", results.count(resolved), results.count(marked), results.count(deleted))
	} else if err == nil {
		out.printNote("Would resolve %d, mark %d as executed, and delete %d. Nothing is changed without --yes.",
			results.count(wouldResolve), results.count(wouldMark), results.count(wouldDelete))
	}
	results.printForceNote(out)
	if count := results.count(keptRunning, keptMayRun, keptChanged, keptFinished, missing, failed); err == nil && count > 0 {
		return negativeResult{fmt.Errorf("%s cannot be settled as instructed", formatRecordCount(count))}
	}
	return err
}

// settle applies one instruction. It returns the record as it was before, with the result, and an error if the command must stop.
func (r *resolution) settle(s *session, next *instruction) (entryView, error) {
	record, err := readRecord(s, next)
	if err != nil {
		view := entryView{ID: next.identity.ID.String(), State: "none", Error: err.Error(), Result: missing}
		notFound, isNotFound := errors.AsType[notFoundByIDError](err)
		switch {
		case errors.Is(err, store.ErrUnreadable):
			view.State, view.Result = unreadable, failed
		case !errors.Is(err, store.ErrNoRecord):
			view.Result = failed
			return view, err
		case isNotFound && !next.executed && notFound.actualNamespace == "":
			view.Result = unchanged
		}
		return view, nil
	}
	view := newEntryView(&record.Entry)
	if view.Result = r.plan(next, record); !r.yes {
		return view, nil
	}
	// Writes ignore cancellation, so that the output matches the writes performed.
	ctx, settlement := context.WithoutCancel(s.ctx), r.newSettlement(next.reason)
	switch view.Result {
	case wouldResolve:
		view.Result, err = classifyWrite(resolved, record.ID, s.store.Resolve(ctx, next.identity, *next.response, settlement))
	case wouldMark:
		view.Result, err = classifyWrite(marked, record.ID, s.store.MarkExecuted(ctx, record.Entry, settlement))
	case wouldDelete:
		view.Result, err = classifyWrite(deleted, record.ID, s.delete(ctx, record.Entry, r.force))
	}
	return view, err
}

// readRecord decrypts the record only if the instruction has a response.
func readRecord(s *session, next *instruction) (*store.Record, error) {
	if next.response != nil {
		return s.store.Show(s.ctx, next.identity)
	}
	entry, err := s.findInNamespace(next.identity.ID)
	return &store.Record{Entry: entry}, cmp.Or(err, entry.Unreadable)
}

// plan returns the result of a dry run.
func (r *resolution) plan(next *instruction, record *store.Record) string {
	switch {
	case record.State == store.Running:
		return keptRunning
	case next.response != nil && record.IsResolvable():
		return wouldResolve
	case record.State == store.Finished:
		if next.executed && (next.response == nil || record.Status == next.response.Status && bytes.Equal(record.Response.Body, next.response.Body)) {
			return unchanged
		}
		return keptFinished
	case next.executed:
		return wouldMark
	case !r.force && record.MayBeRunning(time.Now()):
		return keptMayRun
	}
	return wouldDelete
}
