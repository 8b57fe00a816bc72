package valkey

import (
	"crypto/sha1"
	"encoding/hex"
	"errors"
	"strconv"
	"time"
	"unsafe"

	"github.com/gomodule/redigo/redis"

	"github.com/idemgate/idemgate/store"
)

// scriptBody executes any operation. ARGV is Old, New and the TTL, or empty for a read. Because it may write,
// a replica rejects it, even for a read. A fourth argument is the fraction of maxmemory that must remain free.
// used_memory already includes New, as an argument of the command.
const scriptBody = `
local current = redis.call('GET', KEYS[1])
if (current or '') ~= ARGV[1] then
  return {current, redis.call('PTTL', KEYS[1])}
elseif ARGV[2] == '' then
  redis.call('DEL', KEYS[1])
  return {}
elseif ARGV[4] then
  local info = redis.call('INFO', 'memory')
  local function field(name) return tonumber(string.match(info, '\n' .. name .. ':(%d+)')) or 0 end
  local limit = field('maxmemory')
  if limit > 0 and limit - field('used_memory') + field('mem_not_counted_for_evict') < limit * ARGV[4] then
    return redis.error_reply('OOM too little of maxmemory is free for this response')
  end
end
redis.call('SET', KEYS[1], ARGV[2], 'PX', ARGV[3])
return {}`

// scriptKind is an index of scripts.
type scriptKind uint8

const (
	// allowOOM also runs on a server that has reached maxmemory, so that a running attempt can finish.
	allowOOM scriptKind = iota
	// denyOOM is rejected there, as SET is.
	denyOOM
)

type script struct{ source, hash string }

var scripts = [...]script{allowOOM: newScript("#!lua flags=allow-oom"), denyOOM: newScript("#!lua")}

func newScript(shebang string) script {
	sum := sha1.Sum([]byte(shebang + scriptBody))
	return script{shebang + scriptBody, hex.EncodeToString(sum[:])}
}

// noExpiry is the remaining time reported for a key whose expiry was removed.
const noExpiry = 10 * 365 * 24 * time.Hour

var errMalformed = errors.New("the store's reply is malformed")

// encoding selects the commands for an operation. Every encoding that returns the current value reads
// its remaining time atomically with it, because a separate PTTL could refer to a different value.
type encoding uint8

const (
	// plainSet is one SET with NX or IFEQ. It is the cheapest, but reports only whether it wrote.
	plainSet encoding = iota
	// claimTransaction is MULTI, SET NX GET, PTTL, EXEC.
	claimTransaction
	// scriptSwap executes the operation with the script.
	scriptSwap
	// measuredSwap is scriptSwap with a check of the free memory, which costs an INFO.
	measuredSwap
	// scriptRead only reads, with the script.
	scriptRead
)

// call is the state of one operation across rounds.
type call struct {
	// index is the operation's index in its batch.
	index    int
	node     *node
	encoding encoding
	// asking is set after an ASK redirection to the node that imports the slot.
	asking bool
	// sendScript is set when the server may not have the script cached.
	sendScript bool
	roundCount uint8
	// rejection is the error of a claim that was changed to scriptRead, if it finds no current value.
	rejection error
}

func isClaim(op *store.Op) bool { return op.Kind == store.Swap && op.Old == nil }

// asString returns a string that shares memory with data, which must not change while the string is in use.
func asString(data []byte) string { return unsafe.String(unsafe.SliceData(data), len(data)) }

// writeCall buffers the commands for op.
func (c *conn) writeCall(call *call, op *store.Op) {
	key := asString(appendKey(c.keyBuffer[:0], &op.ID))
	ttl := asString(strconv.AppendInt(c.ttlBuffer[:0], max(1, int64((op.TTL+time.Millisecond-1)/time.Millisecond)), 10))
	oldValue, newValue := asString(op.Old), asString(op.New)
	if call.asking {
		c.writeCommand("ASKING")
	}
	switch {
	case call.encoding == plainSet && isClaim(op):
		c.writeCommand("SET", key, newValue, "NX", "PX", ttl)
	case call.encoding == plainSet:
		c.writeCommand("SET", key, newValue, "IFEQ", oldValue, "PX", ttl)
	case call.encoding == claimTransaction:
		c.writeCommand("MULTI")
		c.writeCommand("SET", key, newValue, "NX", "GET", "PX", ttl)
		c.writeCommand("PTTL", key)
		c.writeCommand("EXEC")
	case call.encoding == scriptSwap:
		kind := allowOOM
		if op.Grows() {
			kind = denyOOM
		}
		command, source := c.selectScriptCommand(call, kind)
		c.writeCommand(command, source, "1", key, oldValue, newValue, ttl)
	case call.encoding == measuredSwap:
		command, source := c.selectScriptCommand(call, allowOOM)
		c.writeCommand(command, source, "1", key, oldValue, newValue, ttl, strconv.FormatFloat(op.FreeFloor(), 'f', 6, 64))
	default:
		command, source := c.selectScriptCommand(call, allowOOM)
		c.writeCommand(command, source, "1", key)
	}
}

// selectScriptCommand sends the source on first use, which saves the round trip of a NOSCRIPT reply.
func (c *conn) selectScriptCommand(call *call, kind scriptKind) (command, source string) {
	if c.scriptLoaded[kind] && !call.sendScript {
		return "EVALSHA", scripts[kind].hash
	}
	c.scriptLoaded[kind] = true
	return "EVAL", scripts[kind].source
}

// result is the decoded reply to a call.
type result struct {
	swapped   bool
	current   []byte
	remaining time.Duration
	// serverErr is an error reply to the command that would have written.
	serverErr error
	// err is a reply that leaves the outcome unknown.
	err error
}

// readResult decodes the replies to one call. After an error the connection is unusable.
func (c *conn) readResult(call *call) (result, error) {
	if call.asking {
		if _, _, err := c.receive(); err != nil {
			return result{}, err
		}
	}
	if call.encoding == claimTransaction {
		return c.readTransactionResult()
	}
	reply, serverErr, err := c.receive()
	switch values, isArray := reply.([]any); {
	case err != nil || serverErr != nil:
		return result{serverErr: serverErr}, err
	case call.encoding == plainSet:
		return result{swapped: reply != nil}, nil
	case isArray && len(values) == 0:
		return result{swapped: true}, nil
	case len(values) == 2 && values[0] == nil:
		return result{}, nil
	default:
		return decodeCurrent(values), nil
	}
}

func (c *conn) readTransactionResult() (r result, err error) {
	const multi, set, pttl, exec = 0, 1, 2, 3
	var reply any
	var serverErrs [4]error
	for i := range serverErrs {
		if reply, serverErrs[i], err = c.receive(); err != nil {
			return r, err
		}
	}
	switch values, _ := reply.([]any); {
	case serverErrs[set] != nil:
		r.serverErr = serverErrs[set]
	case serverErrs[multi] != nil:
		// Without MULTI, the SET was executed on its own.
		r.err = serverErrs[multi]
	case serverErrs[exec] != nil && serverErrs[pttl] != nil:
		r.serverErr = serverErrs[pttl]
	case serverErrs[exec] != nil:
		r.serverErr = serverErrs[exec]
	case len(values) == 2 && values[0] == nil:
		r.swapped = true
	default:
		r = decodeCurrent(values)
	}
	return r, nil
}

// decodeCurrent decodes a value and its PTTL.
func decodeCurrent(pair []any) result {
	if len(pair) != 2 {
		return result{err: errMalformed}
	}
	if serverErr, ok := pair[0].(redis.Error); ok {
		return result{serverErr: serverErr}
	}
	value, _ := pair[0].([]byte)
	milliseconds, isInteger := pair[1].(int64)
	switch {
	case len(value) == 0 || !isInteger:
		return result{err: errMalformed}
	case milliseconds == -1:
		return result{current: value, remaining: noExpiry}
	}
	return result{current: value, remaining: time.Duration(max(milliseconds, 1)) * time.Millisecond}
}
