// Package load is an HTTP/1.1 load generator that verifies every response. It shares the machine with the system under
// test, so it uses one thread and epoll, and does not allocate per request.
package load

import (
	"encoding/binary"
	"encoding/hex"
	"errors"
	"fmt"
	"net/netip"
	"time"
)

// KeyLength is the length of every key: that of a UUID.
const KeyLength = 36

// A Request is a request without its key.
type Request struct {
	Path   string
	Header string // complete lines, each ending in CRLF
	Body   []byte
}

// A Plan describes one run. It ends after Duration or Count requests, whichever is set and comes first.
type Plan struct {
	Addr        netip.AddrPort // an IPv4 loopback address
	Connections int
	Duration    time.Duration
	Count       int
	// Rate is in requests per second, sent on a fixed schedule (open loop). At zero, each connection sends its next request
	// as soon as it has a response (closed loop).
	Rate int

	Requests []Request // each key always uses the same request
	Series   uint64    // plans with the same series use the same keys
	Cycle    int       // if set, only this many keys are used, in turn
	Repeat   int       // if set, each key is sent this many times in a row

	Status int
	Accept func(key, body []byte) bool
}

// A Result describes a run in which every response was accepted.
type Result struct {
	Requests int
	Keys     int // number of distinct keys sent
	Elapsed  time.Duration
	// Latencies is unordered, and is recorded only at a fixed rate. Each is measured from the request's scheduled time,
	// which avoids coordinated omission.
	Latencies []time.Duration
}

func (p *Plan) validate() error {
	switch {
	case !p.Addr.Addr().Is4() || !p.Addr.Addr().IsLoopback():
		return fmt.Errorf("%v is not an IPv4 loopback address", p.Addr)
	case p.Duration <= 0 && p.Count <= 0:
		return errors.New("the run needs a duration or a count")
	case p.Connections <= 0 || len(p.Requests) == 0:
		return errors.New("the run needs connections and requests")
	}
	return nil
}

// keyNumber returns the number of the key of request n.
func (p *Plan) keyNumber(n int) int {
	n /= max(p.Repeat, 1)
	if p.Cycle > 0 {
		n %= p.Cycle
	}
	return n
}

func (p *Plan) countKeys(requests int) int {
	repeat := max(p.Repeat, 1)
	keys := (requests + repeat - 1) / repeat
	if p.Cycle > 0 {
		return min(keys, p.Cycle)
	}
	return keys
}

// buildHeaderPrefixes returns each request's bytes up to the value of Idempotency-Key.
func (p *Plan) buildHeaderPrefixes() [][]byte {
	heads := make([][]byte, len(p.Requests))
	for i, r := range p.Requests {
		heads[i] = fmt.Appendf(nil, "POST %s HTTP/1.1\r\nHost: api.example.com\r\nX-Account-Id: acct_1\r\n%sContent-Length: %d\r\nIdempotency-Key: ",
			r.Path, r.Header, len(r.Body))
	}
	return heads
}

// writeKey formats a key like a random UUID. Multiplying by an odd number keeps keys distinct.
func writeKey(key *[KeyLength]byte, series uint64, number int) {
	var raw [16]byte
	binary.BigEndian.PutUint64(raw[:], uint64(number+1)*0x9e3779b97f4a7c15)
	binary.BigEndian.PutUint64(raw[8:], series)
	hex.Encode(key[:8], raw[:4])
	hex.Encode(key[9:13], raw[4:6])
	hex.Encode(key[14:18], raw[6:8])
	hex.Encode(key[19:23], raw[8:10])
	hex.Encode(key[24:], raw[10:])
	key[8], key[13], key[18], key[23] = '-', '-', '-', '-'
}
