package simulation

import (
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/idemgate/idemgate/internal/httpmsg"
	"github.com/idemgate/idemgate/store"
)

// key is an idempotency key within one caller's scope.
type key struct {
	caller, text  string
	identity      store.Identity
	defaultIntent intent
	records       []*record
	// lost is true if the backend has lost one of the key's claims.
	lost bool
	// enforcedAtHalf is the first decision for this key by a replica with enforcePercent 50, or nil.
	enforcedAtHalf *bool
}

func (k *key) String() string { return k.caller[:1] + "/" + k.text[:1] }

var (
	accounts    = []string{"a-" + secret, "b-" + secret}
	credentials = []string{"Bearer " + secret, "Bearer " + secret + "-other"}
)

type intent struct{ path, amount, note, meta int }

// defect is what makes a request invalid. Its value is the expected error code.
type defect string

const (
	noDefect  defect = ""
	keyless   defect = "no key"
	unscoped  defect = "ScopeMissing"
	malformed defect = "BodyInvalid"
	tooLarge  defect = "BodyTooLarge"
)

// forwardingKind is the reason why a request was sent to the upstream.
type forwardingKind uint8

const (
	unsent forwardingKind = iota
	claimed
	observed
	unguarded
)

// call is one request and the simulation's state for it.
type call struct {
	number      int
	key         *key
	intent      intent
	credential  string
	defect      defect
	acceptsGzip bool
	// isFinalRetry marks the retry that is sent after all faults have ended.
	isFinalRetry bool

	replica    *replica
	policy     replicaPolicy
	startTime  time.Duration
	forwarding forwardingKind
	attempt    *attempt
	// expectedState is the record state that the attempt's result requires.
	expectedState expectedState

	record   *record
	tookOver bool
	// lookupRecord is the record that the call last took over for a lookup.
	lookupRecord *record
	lookup       *lookup
	// found is the record state that the latest claim read.
	found store.State
	// hasSeen has each state that a claim or a shared read returned. Index 0 is a missing record.
	hasSeen [store.Unknown + 1]bool
	// claimFailureTime is when the first op that failed was submitted, if it was the claim. lastFailureTime is that of the last.
	claimFailureTime, lastFailureTime time.Duration
	// failed is true if one of its ops failed, and appliedLate if one was applied too late to be undone.
	failed, appliedLate bool
	saveTried           bool
	// outlastedTimeout is true if its relayed attempt had not ended when the route's timeout passed.
	outlastedTimeout bool

	// readSize counts the bytes of a streamed response that the client has read.
	readSize int

	closed, replayed bool
	errorCode        string
	reports          int
}

func (c *call) String() string { return fmt.Sprintf("#%d %s r%d", c.number, c.key, c.replica.number) }

func (c *call) wasPaused() bool { return c.replica.pausedUntil > c.startTime }

func (c *call) wasAffectedByFault() bool {
	return c.failed || c.wasPaused() || c.replica.crashed || c.key.lost
}

func (c *call) onOpFailure(op *store.Op) {
	if c != nil && (op.New == nil || isRecord(op.New)) {
		c.lastFailureTime = c.replica.sim.now
		if !c.failed && c.record == nil {
			c.claimFailureTime = c.lastFailureTime
		}
		c.failed = true
	}
}

// hasRollbackExpired reports whether the claim failed, and ops still failed one lease later.
func (c *call) hasRollbackExpired() bool {
	return c.claimFailureTime != 0 && c.lastFailureTime-c.claimFailureTime > lease
}

// Each call has its own route name, which identifies it in reports and in the summary of a stored value.
const routeNamePrefix, routeNumberWidth = "call-", 4

func (c *call) formatRouteName() string {
	return fmt.Sprintf("%s%0*d", routeNamePrefix, routeNumberWidth, c.number)
}

func (sim *simulator) findCall(number string) *call {
	index, err := strconv.Atoi(number)
	if err != nil {
		panic(err)
	}
	return sim.calls[index]
}

// onOpResult sets saveTried once op has ended the claim or shown that it is lost. The client may then be served.
func (c *call) onOpResult(op *store.Op) {
	if c == nil || c.record == nil || op.New != nil && !isRecord(op.New) || isLookupOp(op) {
		return
	}
	superseded := c.record.holder != c || c.record.lookupHolder != nil || c.record.resolved || c.record.endTime <= c.replica.sim.now
	c.saveTried = c.saveTried || superseded || decodeState(op.New) != store.Running && (op.Swapped || op.Current == nil)
}

func (sim *simulator) generateKeys() {
	for _, text := range []string{"1", "2"}[:1+sim.random.IntN(2)] {
		text += fmt.Sprintf("-%s-%d", secret, sim.random.IntN(1000))
		for _, caller := range accounts[:1+sim.random.IntN(2)] {
			identity := store.Identify(namespace, policyName, httpmsg.Headers{{Name: "header:x-account", Value: caller}}, text)
			sim.keys = append(sim.keys, &key{caller: caller, text: text, identity: identity})
		}
	}
}

func (sim *simulator) scheduleClients() {
	for range 3 + sim.random.IntN(6) {
		k, at := pickRandom(&sim.scheduler, sim.keys...), sim.drawUniform(faultsEnd-lease)
		for range 1 + sim.random.IntN(3) {
			sim.scheduleAfter(at+sim.drawLogUniform(10*time.Microsecond, lease), nil, func() { sim.sendCall(sim.newCall(k)) })
		}
	}
}

func (sim *simulator) newCall(k *key) *call {
	c := &call{key: k, intent: k.defaultIntent, credential: credentials[0], acceptsGzip: sim.drawBool(0.5)}
	if sim.drawBool(0.35) {
		*pickRandom(&sim.scheduler, &c.intent.path, &c.intent.amount, &c.intent.note, &c.intent.note, &c.intent.meta, &c.intent.meta) = 1
	}
	if sim.rules.credential && sim.drawBool(0.15) {
		c.credential = credentials[1]
	}
	if sim.drawBool(0.06) {
		c.defect = pickRandom(&sim.scheduler, keyless, unscoped, malformed, tooLarge)
	}
	return c
}

// scheduleRetry may send a retry shortly after a response or a disconnect, to expose a late save.
func (sim *simulator) scheduleRetry(c *call) {
	if sim.isInjectingFaults() && sim.drawBool(0.35) {
		sim.scheduleAfter(sim.drawLogUniform(time.Microsecond, lease), nil, func() { sim.sendCall(sim.newCall(c.key)) })
	}
}

// retryAll resends the original request of every live record.
func (sim *simulator) retryAll() {
	for _, k := range sim.keys {
		current := sim.getValue(k.identity.ID)
		if current.record == nil {
			continue
		}
		sim.checkFinalState(current)
		first := current.record.first
		sim.sendCall(&call{key: k, intent: first.intent, credential: first.credential, isFinalRetry: true})
	}
}

func (sim *simulator) sendCall(c *call) {
	c.number, c.replica = len(sim.calls), pickRandom(&sim.scheduler, sim.replicas...)
	sim.calls = append(sim.calls, c)
	sim.cause = c
	sim.scheduleAfter(0, c.replica, func() { sim.acceptCall(c) })
}

// encodeRequest serializes c with a random choice of equivalent encodings.
func (sim *simulator) encodeRequest(c *call) (target string, headers httpmsg.Headers, body []byte) {
	members := []string{
		fmt.Sprintf(pickRandom(&sim.scheduler, `"amount":%d`, `"amount": %d.0`), 100+c.intent.amount),
		fmt.Sprintf(`"note":"%s %d"`, secret, c.intent.note),
		fmt.Sprintf(`"meta":{"trace":"%s %d"}`, secret, c.intent.meta),
	}
	headers = httpmsg.Headers{{Name: "content-type", Value: "application/json"}, {Name: "authorization", Value: c.credential}}
	switch {
	case c.defect == keyless:
	case sim.rules.keyInBody:
		members = append(members, `"id":"`+c.key.text+`"`)
	default:
		headers = append(headers, httpmsg.Field{Name: "idempotency-key", Value: pickRandom(&sim.scheduler, c.key.text, `"`+c.key.text+`"`)})
	}
	if c.defect != unscoped {
		headers = append(headers, httpmsg.Field{Name: "x-account", Value: c.key.caller})
	}
	if c.acceptsGzip {
		headers = append(headers, httpmsg.Field{Name: "accept-encoding", Value: "gzip"})
	}
	if sim.drawBool(0.05) {
		headers = append(headers, httpmsg.Field{Name: httpmsg.HeaderFingerprint, Value: "forged"})
	}
	sim.random.Shuffle(len(members), func(i, j int) { members[i], members[j] = members[j], members[i] })
	body = []byte("{" + strings.Join(members, ",") + "}")
	switch {
	case c.defect == malformed:
		body = body[:len(body)-1]
	case c.defect == tooLarge:
		body = append(body, padding[:maxRequestBytes]...)
	case sim.drawBool(0.15):
		body = append(body, padding[:largeBodySize]...)
	}
	if sim.drawBool(0.7) {
		headers = append(headers, httpmsg.Field{Name: "content-length", Value: strconv.Itoa(len(body))})
	}
	return "/pay/" + secret + strconv.Itoa(c.intent.path), headers, body
}

var padding = strings.Repeat(" ", maxRequestBytes)
