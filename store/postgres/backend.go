// Package postgres is the backend for PostgreSQL.
package postgres

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"

	"github.com/idemgate/idemgate/store"
	"github.com/idemgate/idemgate/store/internal/batch"
	"github.com/idemgate/idemgate/store/internal/connection"
)

const (
	smallSenderCount, largeSenderCount = 3, 1
	// The extra connection is for health checks and the sweep.
	poolSize = smallSenderCount + largeSenderCount + 1

	sweepRowLimit = 1000
	scanTimeout   = 30 * time.Second
)

// Backend stores values in the table idemgate_records, which it creates.
type Backend struct {
	options              Options
	log                  *slog.Logger
	group                *connection.Group
	monitor              *connection.Monitor
	pool                 *connection.Pool[*conn]
	smallLoop, largeLoop *batch.Loop
	// durabilityErr points to the reason why claims are rejected, or to nil.
	durabilityErr atomic.Pointer[error]
	sweepErrorLog rate.Sometimes
}

// Open returns immediately, and connects in the background.
func Open(options Options, log *slog.Logger) *Backend {
	b := &Backend{options: options, log: log, group: connection.NewGroup(context.Background(), log), monitor: connection.NewMonitor(log)}
	b.sweepErrorLog.Interval = connection.LogInterval
	b.pool = connection.NewPool(b.group.Context, poolSize, b.dial, log)
	b.smallLoop = batch.Start(options.Timeout, smallSenderCount, b.newSender, log)
	b.largeLoop = batch.Start(options.Timeout, largeSenderCount, b.newSender, log)
	b.group.Go(func() { b.monitor.Run(b.group.Context, b.checkHealth) })
	return b
}

// Submit implements store.Backend.
func (b *Backend) Submit(op *store.Op) error {
	if batch.IsLarge(op) {
		return b.largeLoop.Submit(op)
	}
	return b.smallLoop.Submit(op)
}

// Health implements store.Backend.
func (b *Backend) Health() error { return b.monitor.Err() }

// Capacity implements store.Backend. PostgreSQL does not report its free disk space.
func (b *Backend) Capacity(*store.ID) store.Capacity { return store.Capacity{} }

// Close implements store.Backend.
func (b *Backend) Close() error {
	b.group.Stop()
	b.smallLoop.Close()
	b.largeLoop.Close()
	b.pool.Close()
	return nil
}

// checkHealth inspects the server, then deletes expired rows.
func (b *Backend) checkHealth() error {
	deadline := connection.CheckDeadline(b.options.Timeout)
	err := b.pool.Probe(deadline, func(c *conn) error {
		ctx, cancel := context.WithDeadline(b.group.Context, connection.CheckDeadline(b.options.Timeout))
		defer cancel()
		start := time.Now()
		err := b.inspectServer(ctx, c)
		if err == nil {
			b.pool.RecordRoundTrip(time.Since(start))
		}
		return err
	})
	if err != nil {
		return err
	}
	if err := b.pool.Use(deadline, b.deleteExpired); err != nil && b.group.Context.Err() == nil {
		b.sweepErrorLog.Do(func() { b.log.Warn("could not delete expired records", "error", err) })
	}
	return *b.durabilityErr.Load()
}

// inspectServer returns an error if the server is read-only, and otherwise updates durabilityErr.
func (b *Backend) inspectServer(ctx context.Context, c *conn) error {
	var readOnly, fsyncOff, unlogged, asynchronous bool
	p := pipeline{conn: c}
	p.add(inspectStatement, func(columns [][]byte) {
		readOnly, fsyncOff, unlogged, asynchronous = columns[0][0] == 1, columns[1][0] == 1, columns[2][0] == 1, columns[3][0] == 1
	})
	if err := p.execute(ctx); err != nil {
		return err
	}
	const format = "the server is refused: %s, or set store.allowVolatile"
	var durabilityErr error
	switch {
	case readOnly:
		return errors.New("the server is read-only")
	case b.options.AllowVolatile:
	case fsyncOff:
		durabilityErr = fmt.Errorf(format, "with fsync off, a machine crash loses records: turn fsync on")
	case unlogged:
		durabilityErr = fmt.Errorf(format, "a crash empties an unlogged table: run ALTER TABLE idemgate_records SET LOGGED")
	case asynchronous && c.multipleHosts:
		durabilityErr = fmt.Errorf(format, "store.url lists several hosts, and a failover to an asynchronous standby loses records: set synchronous_standby_names")
	}
	b.durabilityErr.Store(&durabilityErr)
	return nil
}

// deleteExpired deletes expired rows in short transactions, for at most one second.
func (b *Backend) deleteExpired(c *conn) error {
	ctx, cancel := context.WithTimeout(b.group.Context, connection.DialTimeout)
	defer cancel()
	for start := time.Now(); time.Since(start) < time.Second; {
		rowCount := 0
		p := pipeline{conn: c}
		p.add(beginStatement, nil)
		p.add(sweepSettingsStatement, nil)
		p.add(sweepStatement, func([][]byte) { rowCount++ }, sweepRowLimit)
		p.add(commitStatement, nil)
		if err := p.execute(ctx); err != nil || rowCount < sweepRowLimit {
			return err
		}
	}
	return nil
}

// Scan implements store.Backend. It reads one page at a time, so that a slow visit keeps no snapshot open.
func (b *Backend) Scan(ctx context.Context, visit func(store.ID, []byte, time.Duration) error) error {
	for afterID := []byte{}; ; {
		page, err := b.readPage(ctx, afterID)
		if err != nil || len(page) == 0 {
			return err
		}
		for _, row := range page {
			if err := visit(row.id, row.value, row.remaining); err != nil {
				return err
			}
		}
		afterID = page[len(page)-1].id[:]
	}
}

type scanRow struct {
	id        store.ID
	value     []byte
	remaining time.Duration
}

func (b *Backend) readPage(ctx context.Context, afterID []byte) (page []scanRow, err error) {
	deadline := time.Now().Add(scanTimeout)
	ctx, cancel := context.WithDeadline(ctx, deadline)
	defer cancel()
	err = b.pool.Use(deadline, func(c *conn) error {
		p := pipeline{conn: c}
		p.add(scanStatement, func(columns [][]byte) {
			page = append(page, scanRow{store.ID(columns[0]), bytes.Clone(columns[1]), decodeRemaining(columns[2])})
		}, afterID)
		return p.execute(ctx)
	})
	return page, err
}
