package filter

import (
	"bytes"

	"github.com/idemgate/idemgate/canon"
	"github.com/idemgate/idemgate/policy"
	"github.com/idemgate/idemgate/store"
)

// inspection is what is computed from a request. Its methods may run without the exchange's lock.
type inspection struct {
	caller caller
	// intent has a zero fingerprint if the body could not be read.
	intent         store.Intent
	matchedNothing bool
	// bodyProblem is set if the route's map cannot read the body. The request can then claim no key,
	// but may be a retry that the map of its record can read.
	bodyProblem *problem
	// record is the key's existing record, if one is known. comparison is the request under that record's map.
	record     *store.Record
	comparison comparison
}

// comparison is a request's digests under the map of an existing record.
type comparison struct {
	fingerprint canon.Fingerprint
	checksum    uint64
	changed     []string
	err         error
}

// fieldsCapacity fits the digest of 64 fields.
const fieldsCapacity = 384

func (n *inspection) isFingerprinted() bool { return n.intent.Fingerprint != canon.Fingerprint{} }

// inspect fingerprints the complete request, and compares it with its record if the LRU has that.
func (n *inspection) inspect(gate *Gate, route *policy.Route, r *request) {
	c, input := &n.caller, r.canonRequest(route)
	if c.readBody(route, input); needsBodyToIdentify(route) {
		c.identify(gate.config.Namespace, route, &r.head)
	}
	form, err := route.Fingerprint.Map.Canonicalize(input)
	if err != nil {
		p := newBodyProblem(route, err)
		if p.problemKind == bodyInvalid && c.isIdentified() && c.problem == nil {
			n.bodyProblem = p
			n.describeCaller(route, r)
		} else {
			c.setProblem(p)
		}
		return
	}
	defer form.Release()
	n.intent.Fingerprint, n.matchedNothing = form.Fingerprint(), form.MatchedNothing()
	if c.keySource == nil && c.problem == nil && route.HasKeySource(policy.FingerprintSource) {
		c.key = n.intent.Fingerprint.String()
		c.identify(gate.config.Namespace, route, &r.head)
	}
	if !c.isIdentified() || c.problem != nil {
		return
	}
	n.intent.Checksum, n.intent.Map, n.intent.Version = form.Checksum(), route.Fingerprint.Map.Encoded(), route.Fingerprint.Label
	n.describeCaller(route, r)
	n.fingerprintCandidate(route.Candidate.Map, input)

	if n.record = gate.config.Store.Cached(&c.identity); n.record != nil {
		n.compare(gate, route, r, form)
		return
	}
	n.intent.Fields = form.AppendFields(make([]byte, 0, fieldsCapacity))
	_, encodingCount := r.head.Headers.Find("accept-encoding")
	n.intent.Negotiated = encodingCount > 0
}

func (n *inspection) describeCaller(route *policy.Route, r *request) {
	if !route.HostsAreAliases {
		n.intent.Host = policy.CleanHost(r.head.Authority)
	}
	n.hashCredentials()
}

func (n *inspection) hashCredentials() {
	if c := &n.caller; len(c.credentials) > 0 {
		n.intent.Credential = c.identity.HashCredentials(c.credentials)
	}
}

func (n *inspection) fingerprintCandidate(candidate *canon.Map, input canon.Request) {
	if candidate == nil {
		return
	}
	if form, err := candidate.Canonicalize(input); err == nil {
		n.intent.Candidate, n.intent.CandidateFingerprint = candidate.ID(), form.Fingerprint()
		form.Release()
	}
}

// matchesRecord reports whether the request equals the record's without a second pass over the body.
func (n *inspection) matchesRecord() bool {
	return n.record.Fingerprint == n.intent.Fingerprint && bytes.Equal(n.record.Map, n.intent.Map)
}

// compare fingerprints the request by the record's map, so that a change of maps never rejects a true retry.
// form, if not nil, is the request under the route's map.
func (n *inspection) compare(gate *Gate, route *policy.Route, r *request, form *canon.Form) {
	if n.matchesRecord() {
		n.comparison = comparison{fingerprint: n.intent.Fingerprint, checksum: n.intent.Checksum}
		return
	}
	recordMap, err := route.Fingerprint.Map, error(nil)
	if !bytes.Equal(n.record.Map, n.intent.Map) {
		form = nil
		recordMap, err = gate.decodeRecordMap(n.record.Map)
	}
	if err == nil && form == nil {
		if form, err = recordMap.Canonicalize(r.canonRequest(route)); err == nil {
			defer form.Release()
		}
	}
	if err != nil {
		n.comparison = comparison{err: err}
		return
	}
	n.comparison = comparison{fingerprint: form.Fingerprint(), checksum: form.Checksum()}
	if n.comparison.fingerprint != n.record.Fingerprint {
		form.UseFieldNames(route.Fingerprint.Map)
		n.comparison.changed = form.Changed(n.record.Fields)
	}
}
