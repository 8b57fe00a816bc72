package record

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/spf13/cobra"
	"golang.org/x/sync/errgroup"

	"github.com/idemgate/idemgate/internal/cli/flagvalue"
	"github.com/idemgate/idemgate/internal/strict"
	"github.com/idemgate/idemgate/store"
)

type deletion struct {
	commonFlags
	selection
	yes, all, force bool
	results         resultCounts
}

func deleteCommand() *cobra.Command {
	d := &deletion{}
	cmd := &cobra.Command{
		Use:   "delete --config FILE [ID...] [--yes]",
		Short: "Free keys, so that their next request runs",
		Long: `Delete frees the records that list would show. Without --yes it only lists them.

The next request with a freed key reaches the service again. A record whose first attempt
is still running is never deleted. An unknown record is kept until its attempt has timed out,
unless --force is given. Replicas may replay a freed record for cache.maxAge.`,
		Example: `  idemgate record delete --config idemgate.yaml --policy payments --status 500 --since 2h
  idemgate record delete --config idemgate.yaml --policy payments --key KEY --scope acct_1 --yes`,
		RunE: func(cmd *cobra.Command, args []string) error {
			if err := errors.Join(flagvalue.RejectEmpty(cmd), d.compile(args)); err != nil {
				return usageError(cmd, err)
			}
			if err := d.validateSelection(); err != nil {
				return usageError(cmd, err)
			}
			return d.run(cmd, func(s *session) error { return d.delete(s, newListing(cmd, d.json, true)) })
		},
	}
	d.commonFlags.register(cmd)
	d.selection.register(cmd)
	cmd.Flags().BoolVar(&d.yes, "yes", false, "delete, rather than list")
	cmd.Flags().BoolVar(&d.all, "all", false, "select every record of the namespace")
	registerForce(cmd, &d.force)
	return cmd
}

// validateSelection rejects a selection that may match more records than intended.
func (d *deletion) validateSelection() error {
	selects := d.ids != nil || d.predicates != nil
	switch {
	case d.key != "" && d.scope == nil:
		return errors.New("--key needs --scope, since other callers may use the same key; write --scope shared if the route's scope is shared")
	case slices.Contains(d.states, unreadable) && d.ids == nil && d.scope == nil:
		return errors.New("unreadable records are deleted only by id: they may be another namespace's, or a later version's")
	case !selects && !d.all:
		return errors.New("specify the records to delete, or --all")
	case selects && d.all:
		return errors.New("--all takes no ids and no other selection")
	}
	return nil
}

func (d *deletion) delete(s *session, out *listing) error {
	group, ctx := errgroup.WithContext(s.ctx)
	group.SetLimit(maxConcurrentWrites)
	err := d.forEach(s, out.countScanned, func(e store.Entry) error {
		switch {
		case ctx.Err() != nil:
			return context.Cause(ctx)
		case e.State == store.Running:
			return d.report(out, e, keptRunning)
		case !d.force && e.MayBeRunning(time.Now()):
			return d.report(out, e, keptMayRun)
		case !d.yes:
			return d.report(out, e, wouldDelete)
		}
		group.Go(func() error { return d.deleteRecord(s, out, e) })
		return nil
	})
	err = errors.Join(cmp.Or(group.Wait(), err), out.close())

	if d.yes {
		out.printNote("Deleted %s.", formatRecordCount(d.results.count(deleted)))
	} else if err == nil {
		out.printNote("Would delete %s. Nothing is deleted without --yes.", formatRecordCount(d.results.count(wouldDelete)))
	}
	if cache := s.settings.Cache; d.results.count(deleted) > 0 && cache.Size > 0 {
		out.printNote("Replicas may still replay them for %s (cache.maxAge).", strict.FormatDuration(cache.MaxAge))
	}
	out.printScanNotes(&d.selection)
	d.results.printForceNote(out)
	if keptCount := d.results.count(keptRunning, keptMayRun, keptChanged); err == nil && d.yes && keptCount > 0 {
		return negativeResult{fmt.Errorf("kept %s: %d still running, %d possibly running, %d changed meanwhile",
			formatRecordCount(keptCount), d.results.count(keptRunning), d.results.count(keptMayRun), d.results.count(keptChanged))}
	}
	return err
}

// deleteRecord ignores cancellation, so that the output matches the deletions performed.
func (d *deletion) deleteRecord(s *session, out *listing, e store.Entry) error {
	result, err := classifyWrite(deleted, e.ID, s.delete(context.WithoutCancel(s.ctx), e, d.force))
	return errors.Join(err, d.report(out, e, result))
}

func (s *session) delete(ctx context.Context, e store.Entry, force bool) error {
	if force {
		return s.store.ForceDelete(ctx, e)
	}
	return s.store.Delete(ctx, e)
}

func registerForce(cmd *cobra.Command, force *bool) {
	cmd.Flags().BoolVar(force, "force", false, "also delete an unknown record whose attempt may still be running")
}

func (d *deletion) report(out *listing, e store.Entry, result string) error {
	d.results.add(result)
	return out.add(e, result)
}
