package valkey

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"net"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/gomodule/redigo/redis"

	"github.com/idemgate/idemgate/internal/guard"
	"github.com/idemgate/idemgate/store/internal/connection"
)

// discoverer finds the primaries by querying sentinels or nodes.
type discoverer struct {
	*Backend
	pools  map[string]*connection.Pool[*conn]
	ranges []slotRange
	epoch  int64
	// standalone is set if the store is a single node, which needs no further discovery.
	standalone bool
	rotation   int
	// signalDone unblocks the operations that wait for the first discovery.
	signalDone func()
}

// topology is the slot assignment that one server reports. Of two, the one with the higher epoch is newer.
type topology struct {
	epoch      int64
	ranges     []slotRange
	standalone bool
	err        error
}

func (b *Backend) runDiscovery() {
	d := &discoverer{Backend: b, pools: map[string]*connection.Pool[*conn]{}, signalDone: sync.OnceFunc(func() { close(b.firstDiscoveryDone) })}
	defer d.retainPools(nil)
	defer d.signalDone()
	b.discovery.Run(b.group.Context, func() error {
		defer d.signalDone()
		return d.refreshTopology()
	})
}

func (d *discoverer) refreshTopology() error {
	if d.standalone {
		return nil
	}
	addrs := d.discoveryAddresses()
	results := make(chan topology, len(addrs))
	timeout := time.Until(d.checkDeadline())
	if d.ranges != nil {
		// An unresponsive server must not delay the next round for long.
		timeout = time.Second
	}
	for _, addr := range addrs {
		pool := d.findOrAddPool(addr)
		guard.Go(d.log, func() {
			t := topology{err: errors.New("discovery panicked")}
			defer func() { results <- t }()
			t.err = pool.Use(time.Now().Add(timeout), func(c *conn) error { return d.queryTopology(c, addr, time.Now().Add(timeout), &t) })
		})
	}
	var newest *topology
	var failure error
	for range addrs {
		t := <-results
		if t.err != nil {
			failure = t.err
		} else if newest == nil || t.epoch > newest.epoch {
			newest = &t
			if d.ranges == nil || t.epoch > d.epoch {
				// A newer topology is applied without waiting for the slowest reply.
				d.applyTopology(t)
			}
		}
	}
	if newest == nil {
		return fmt.Errorf("discovering the primary: %w", failure)
	}
	d.applyTopology(*newest)
	return nil
}

func (d *discoverer) applyTopology(t topology) {
	if d.ranges != nil && t.ranges[0].addr != d.ranges[0].addr && d.options.MasterSet != "" {
		d.log.Info("the sentinels name a new primary", "node", t.ranges[0].addr)
		t.ranges[0].replicated = true
	}
	d.ranges, d.standalone, d.epoch = t.ranges, t.standalone, t.epoch
	d.setRoutes(t.ranges)
	d.signalDone()
	if t.standalone {
		d.retainPools(nil)
	}
}

// discoveryAddresses returns all sentinels, or three Cluster nodes in rotation.
func (d *discoverer) discoveryAddresses() []string {
	known := map[string]bool{}
	for _, addr := range d.options.Addrs {
		known[addr] = true
	}
	if d.options.MasterSet != "" {
		return slices.Collect(maps.Keys(known))
	}
	for _, s := range d.ranges {
		known[s.addr] = true
		for _, addr := range s.replicas {
			known[addr] = true
		}
	}
	d.retainPools(known)
	all := slices.Sorted(maps.Keys(known))
	if d.ranges == nil {
		return all
	}
	d.rotation = (d.rotation + 1) % len(all)
	return slices.Concat(all[d.rotation:], all[:d.rotation])[:min(3, len(all))]
}

func (d *discoverer) retainPools(addrs map[string]bool) {
	for addr, pool := range d.pools {
		if !addrs[addr] {
			pool.Close()
			delete(d.pools, addr)
		}
	}
}

func (d *discoverer) findOrAddPool(addr string) *connection.Pool[*conn] {
	if d.pools[addr] == nil {
		login := d.options.Login
		if d.options.MasterSet != "" {
			login = d.options.SentinelLogin
		}
		d.pools[addr] = connection.NewPool(d.group.Context, 1, func(ctx context.Context) (*conn, error) {
			return d.dial(ctx, addr, login, 0, nil)
		}, d.log)
	}
	return d.pools[addr]
}

func (d *discoverer) queryTopology(c *conn, addr string, deadline time.Time, t *topology) error {
	if d.options.MasterSet != "" {
		return querySentinel(c, d.options.MasterSet, deadline, t)
	}
	i, err := c.readInfo(deadline)
	switch {
	case err != nil:
		return err
	case i.isSentinel():
		return fmt.Errorf("%s is a sentinel: add master_set=NAME to the URL", addr)
	case i["cluster_enabled"] == "1":
		return queryCluster(c, addr, deadline, t)
	case len(d.options.Addrs) > 1:
		return fmt.Errorf("%s is not part of a Cluster, so the URL must name one address", addr)
	}
	t.ranges, t.standalone = newFullRange(addr, false), true
	return nil
}

func querySentinel(c *conn, masterSet string, deadline time.Time, t *topology) error {
	master, err := redis.StringMap(c.runCommand(deadline, "SENTINEL", "MASTER", masterSet))
	if err != nil {
		return fmt.Errorf("querying a sentinel for %q: %w", masterSet, err)
	}
	// Unlike SENTINEL MASTER, this returns the promoted replica while a failover is still in progress.
	addr, err := redis.Strings(c.runCommand(deadline, "SENTINEL", "GET-MASTER-ADDR-BY-NAME", masterSet))
	if err != nil || len(addr) != 2 {
		return errors.Join(fmt.Errorf("the sentinel returned no address for %q", masterSet), err)
	}
	t.epoch = info(master).parseInt("config-epoch")
	t.ranges = newFullRange(net.JoinHostPort(addr[0], addr[1]), info(master).parseInt("num-slaves") > 0)
	return nil
}

func queryCluster(c *conn, queriedAddr string, deadline time.Time, t *topology) error {
	state, err := redis.String(c.runCommand(deadline, "CLUSTER", "INFO"))
	if err != nil {
		return err
	}
	t.epoch = parseFields(state, "\n", ":").parseInt("cluster_current_epoch")
	entries, err := redis.Values(c.runCommand(deadline, "CLUSTER", "SLOTS"))
	if err != nil {
		return err
	}
	for _, entry := range entries {
		s, ok := parseSlotRange(entry, queriedAddr)
		if !ok {
			return fmt.Errorf("%s returned a malformed reply to CLUSTER SLOTS", queriedAddr)
		}
		t.ranges = append(t.ranges, s)
	}
	if len(t.ranges) == 0 {
		return fmt.Errorf("the Cluster of %s has no slots assigned", queriedAddr)
	}
	return markFailedReplicas(c, deadline, t.ranges)
}

// markFailedReplicas accounts for the failed replicas that CLUSTER SLOTS omits. One may still recover and be promoted.
func markFailedReplicas(c *conn, deadline time.Time, ranges []slotRange) error {
	if !slices.ContainsFunc(ranges, func(s slotRange) bool { return !s.replicated }) {
		return nil
	}
	text, err := redis.String(c.runCommand(deadline, "CLUSTER", "NODES"))
	if err != nil {
		return err
	}
	hasReplica := map[string]bool{}
	for line := range strings.Lines(text) {
		// A line starts with a node's id, address, flags and primary.
		if fields := strings.Fields(line); len(fields) > 3 {
			hasReplica[fields[3]] = true
		}
	}
	for i := range ranges {
		ranges[i].replicated = ranges[i].replicated || hasReplica[ranges[i].id]
	}
	return nil
}

// parseSlotRange reads [first, last, primary, replicas...], where each node is [host, port, id, ...].
func parseSlotRange(entry any, queriedAddr string) (s slotRange, ok bool) {
	fields, _ := entry.([]any)
	if len(fields) < 3 {
		return s, false
	}
	first, _ := fields[0].(int64)
	last, _ := fields[1].(int64)
	var addrs, ids []string
	for _, field := range fields[2:] {
		endpoint, _ := field.([]any)
		if len(endpoint) < 3 {
			return s, false
		}
		host, _ := redis.String(endpoint[0], nil)
		port, _ := endpoint[1].(int64)
		id, _ := redis.String(endpoint[2], nil)
		addrs, ids = append(addrs, resolveEndpoint(host, strconv.FormatInt(port, 10), queriedAddr)), append(ids, id)
	}
	s = slotRange{first: int(first), last: int(last), addr: addrs[0], id: ids[0], replicas: addrs[1:], replicated: len(addrs) > 1}
	return s, first >= 0 && last < slotCount
}

// resolveEndpoint joins host and port. An empty host means the host of reporterAddr, the node that reported the endpoint.
func resolveEndpoint(host, port, reporterAddr string) string {
	fallback, _, _ := net.SplitHostPort(reporterAddr)
	return net.JoinHostPort(cmp.Or(host, fallback), port)
}
