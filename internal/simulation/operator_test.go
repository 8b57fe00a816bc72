package simulation

import (
	"context"
	"fmt"
	"log/slog"
	"time"

	"github.com/idemgate/idemgate/internal/httpmsg"
	"github.com/idemgate/idemgate/store"
)

// operatorClient advances the simulation while a record command waits for the backend.
type operatorClient struct{ backendClient }

func (l operatorClient) Submit(op *store.Op) error {
	sim, completed, done := l.sim, false, op.Done
	op.Done = func(op *store.Op) {
		completed = true
		done(op)
	}
	err := l.backendClient.Submit(op)
	sim.runWhile(func() bool { return err == nil && !completed })
	if err != nil {
		op.Err = err
		op.Done(op)
	}
	return nil
}

// runOperatorCommand runs one record command, unless another is running.
func (sim *simulator) runOperatorCommand() {
	if sim.operatorRunning {
		return
	}
	sim.operatorRunning = true
	defer func() { sim.operatorRunning = false }()

	recordStore, err := store.New(operatorClient{backendClient{sim, nil}}, store.Options{
		Clock: processClock{&sim.scheduler, nil, time.Unix(0, 0)}, Log: slog.New(slog.DiscardHandler),
	})
	if err != nil {
		panic(err)
	}
	k, ctx := pickRandom(&sim.scheduler, sim.keys...), context.Background()
	settlement := store.Settlement{By: "operator"}
	command := pickRandom(&sim.scheduler, "delete", "delete --force", "resolve", "resolve", "mark")
	entry, err := recordStore.Find(ctx, k.identity.ID)
	switch {
	case err != nil:
	case command == "delete":
		err = recordStore.Delete(ctx, entry)
	case command == "delete --force":
		err = recordStore.ForceDelete(ctx, entry)
	case command == "resolve":
		err = recordStore.Resolve(ctx, k.identity, k.buildResolution(), settlement)
	default:
		err = recordStore.MarkExecuted(ctx, entry, settlement)
	}
	sim.tracef("the operator runs %q on %s: %v", command, k, err)
}

func (k *key) buildResolution() httpmsg.Response {
	return httpmsg.Response{
		Status: 200, Headers: httpmsg.Headers{{Name: "location", Value: "/resolved"}}, Body: fmt.Appendf(nil, "%s resolved for %s", secret, k),
	}
}

func (sim *simulator) onOperatorWrite(current, next *value) {
	r := current.record
	if next.bytes == nil {
		sim.countEvent("the operator deleted a record")
		sim.assertf(decodeState(current.bytes) != store.Running || current.isLeaseExpired(sim.now), atMostOnce, "the operator deleted a live claim")
		return
	}
	if r.lookupHolder != nil {
		sim.countEvent("the operator settled a record after a lookup")
	}
	isUnknown := decodeState(current.bytes) == store.Unknown || current.isLeaseExpired(sim.now)
	if r.resolved = true; isMarkedExecuted(next.bytes) {
		sim.countEvent("the operator marked a record as executed")
		sim.assertf(isUnknown, firstResponse, "the operator marked a %s record", decodeState(current.bytes))
		r.lacksResponse = true
		return
	}
	sim.countEvent("the operator resolved a record")
	sim.assertf(isUnknown || isMarkedExecuted(current.bytes), firstResponse, "the operator resolved a %s record", decodeState(current.bytes))
	r.response = new(r.first.key.buildResolution())
}
