package valkey

import (
	"cmp"
	"context"
	"errors"
	"strings"
	"time"

	"github.com/gomodule/redigo/redis"

	"github.com/idemgate/idemgate/store"
	"github.com/idemgate/idemgate/store/internal/connection"
)

const (
	scanTimeout = 30 * time.Second
	// maxScanBytes bounds the values that one round trip requests, and so the server's output buffer.
	maxScanBytes = 4 << 20
)

type visitor = func(store.ID, []byte, time.Duration) error

var errSlotsMoved = errors.New("the Cluster's slots were moving during the scan, so records may have been missed: run it again")

// Scan implements store.Backend. It returns an error if a Cluster's slots move during the scan.
func (b *Backend) Scan(ctx context.Context, visit visitor) error {
	connection.Sleep(ctx, scanTimeout, b.firstDiscoveryDone)
	primaries := b.routes.Load().primaries
	if len(primaries) == 0 {
		return b.routingError()
	}
	var slotsBefore, slotsAfter string
	passes := []func(*conn) error{func(c *conn) error { return c.scanKeys(visit) }}
	if len(primaries) > 1 {
		passes = []func(*conn) error{newSlotRecorder(&slotsBefore), passes[0], newSlotRecorder(&slotsAfter)}
	}
	for _, pass := range passes {
		for _, n := range primaries {
			if err := n.withDedicatedConn(ctx, pass); err != nil {
				return cmp.Or(ctx.Err(), err)
			}
		}
	}
	if slotsBefore != slotsAfter || strings.Contains(slotsAfter, "[") {
		return errSlotsMoved
	}
	return ctx.Err()
}

// withDedicatedConn calls work with a connection outside the pool, which is closed if ctx is canceled.
func (n *node) withDedicatedConn(ctx context.Context, work func(*conn) error) error {
	dialCtx, cancel := context.WithTimeout(ctx, connection.DialTimeout)
	defer cancel()
	c, err := n.dial(dialCtx)
	if err != nil {
		return err
	}
	defer c.Close()
	defer context.AfterFunc(ctx, c.Close)()
	return work(c)
}

// newSlotRecorder returns a function that appends a node's slots, as CLUSTER NODES lists them, to slots.
// Migrating slots appear in brackets.
func newSlotRecorder(slots *string) func(*conn) error {
	return func(c *conn) error {
		text, err := redis.String(c.runCommand(time.Now().Add(scanTimeout), "CLUSTER", "NODES"))
		for line := range strings.Lines(text) {
			if _, ranges, _ := strings.Cut(line, "connected"); strings.Contains(line, " myself") {
				*slots += ranges
			}
		}
		return err
	}
}

func (c *conn) scanKeys(visit visitor) error {
	for cursor := "0"; ; {
		page, err := redis.Values(c.runCommand(time.Now().Add(scanTimeout), "SCAN", cursor, "MATCH", keyPrefix+"*", "COUNT", "500", "TYPE", "string"))
		if err != nil {
			return err
		}
		var keys []string
		if _, err := redis.Scan(page, &cursor, &keys); err != nil {
			return err
		}
		if err := c.visitKeys(keys, visit); err != nil || cursor == "0" {
			return err
		}
	}
}

// visitKeys reads the values' sizes first, and then the values in groups of maxScanBytes.
func (c *conn) visitKeys(keys []string, visit visitor) error {
	for _, key := range keys {
		c.writeCommand("STRLEN", key)
	}
	if err := c.writer.Flush(); err != nil {
		return err
	}
	groups, groupBytes := [][]store.ID{nil}, int64(0)
	for _, key := range keys {
		reply, _, err := c.receive()
		if err != nil {
			return err
		}
		if id, err := store.ParseHash(strings.TrimPrefix(key, keyPrefix)); err == nil {
			if groupBytes >= maxScanBytes {
				groups, groupBytes = append(groups, nil), 0
			}
			size, _ := reply.(int64)
			groups[len(groups)-1], groupBytes = append(groups[len(groups)-1], id), groupBytes+size
		}
	}
	for _, ids := range groups {
		if err := c.visitIDs(ids, visit); err != nil {
			return err
		}
	}
	return nil
}

func (c *conn) visitIDs(ids []store.ID, visit visitor) error {
	if err := c.socket.SetWriteDeadline(time.Now().Add(scanTimeout)); err != nil {
		return err
	}
	read := &call{encoding: scriptRead, sendScript: true}
	for _, id := range ids {
		c.writeCall(read, &store.Op{ID: id})
	}
	if err := c.writer.Flush(); err != nil {
		return err
	}
	for _, id := range ids {
		// The time spent in visit does not count toward the timeout.
		if err := c.socket.SetReadDeadline(time.Now().Add(scanTimeout)); err != nil {
			return err
		}
		r, err := c.readResult(read)
		// Scan reports moved slots after its last pass.
		if r.serverErr != nil && !strings.HasPrefix(r.serverErr.Error(), "MOVED ") && !strings.HasPrefix(r.serverErr.Error(), "ASK ") {
			return r.serverErr
		}
		if err == nil && r.current != nil {
			err = visit(id, r.current, r.remaining)
		}
		if err != nil {
			return err
		}
	}
	return nil
}
