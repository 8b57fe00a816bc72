package store

import (
	"errors"
	"slices"
	"strings"
	"time"

	"github.com/idemgate/idemgate/canon"
	"github.com/idemgate/idemgate/internal/httpmsg"
)

// ErrUnreadable is wrapped when a value is damaged, of a later format, or encrypted with an unknown secret.
var ErrUnreadable = errors.New("unreadable record")

// State is a record's lifecycle state. The numbers are stored.
type State uint8

// The states. A running record whose lease has expired reads as Unknown.
const (
	Running  State = 1
	Finished State = 2
	Unknown  State = 3
	// marker is the state of a value that Mark writes for duplicateWindow. It is not a record.
	marker State = 4
)

func (s State) String() string {
	switch s {
	case Running:
		return "running"
	case Finished:
		return "finished"
	case Unknown:
		return "unknown"
	}
	return "unreadable"
}

// Summary is the part of a record that is not encrypted.
type Summary struct {
	Format int
	State  State
	// Revision is random for each write.
	Revision                 uint64
	Namespace, Policy, Route string
	// Holder is the host name of the process that made the claim.
	Holder    string
	Status    int
	ClaimedAt time.Time
	KeyHash   Hash

	// MayRunUntil is when the attempt of a running or unknown record times out, by the holder's clock.
	// It is zero in a finished record, and in a record of format 1.
	MayRunUntil time.Time
	// LookupCount is the number of resolver lookups that have begun for a record that is not finished.
	LookupCount int
	// Settlement is zero unless an operator or the resolver settled the record.
	Settlement Settlement

	// claimID stays the same through all writes of one holder.
	claimID uint64
	// ttl is what the value was written with. Less the time remaining, it gives the value's age by the store's clock.
	ttl, lease time.Duration
	retention  time.Duration
	// markSize is the size of the executed mark before the stored summary, or zero.
	markSize int
}

// IsMarkedExecuted reports whether MarkExecuted finished the record. It then has no status and no response.
func (s *Summary) IsMarkedExecuted() bool { return s.markSize > 0 }

// format1AttemptTimeout stands in for MayRunUntil, which format 1 lacks. It is the default timeout plus the default completionTimeout.
const format1AttemptTimeout = 11 * time.Minute

// AttemptDeadline returns until when the record's attempt may still be running, or the zero time.
func (s *Summary) AttemptDeadline() time.Time {
	if s.Format == format1 && s.State != Finished {
		return s.ClaimedAt.Add(format1AttemptTimeout)
	}
	return s.MayRunUntil
}

// Settlement says who settled a record whose outcome was unknown, when and why. It is not encrypted.
type Settlement struct {
	By, Reason string
	At         time.Time
}

// IsZero reports whether the record was not settled.
func (s Settlement) IsZero() bool { return s.By == "" && s.Reason == "" && s.At.IsZero() }

// Entry is a stored record without its encrypted part.
type Entry struct {
	ID ID
	Summary
	// Remaining is how long the record still lives.
	Remaining time.Duration
	// Unreadable says why there is no Summary.
	Unreadable error

	value []byte
}

// Intent is what a key is bound to.
type Intent struct {
	Fingerprint canon.Fingerprint
	// Checksum is a second, independent digest, to detect a collision of fingerprints.
	Checksum uint64
	// Map is the encoded map that made Fingerprint, and Version its label.
	Map     []byte
	Version string
	// Fields lets a mismatch name what changed.
	Fields []byte
	// Candidate is zero if the route had no candidate map.
	Candidate            canon.MapID
	CandidateFingerprint canon.Fingerprint
	// Credential is zero if the route checks none.
	Credential Hash
	Span       Span
	// Negotiated says that the first attempt carried Accept-Encoding.
	Negotiated bool
	// Host is the cleaned host of the first attempt. It is empty if the policy's hosts are aliases.
	Host string
}

// Span names the span of a first attempt. It is zero if there was none.
type Span struct {
	TraceID [16]byte
	SpanID  [8]byte
	Flags   byte
}

// Record is a decrypted record. Its slices are shared, and must not be changed.
type Record struct {
	Entry
	Intent
	// Response is set in a finished record. Under ResponseLost it has only its status.
	Response     httpmsg.Response
	ResponseLost bool
}

// WithoutResponse returns a copy of the record that shares no memory with it, and has only the status of its response.
func (r *Record) WithoutResponse() *Record {
	clone := &Record{Intent: r.Intent, Response: httpmsg.Response{Status: r.Status}, ResponseLost: r.ResponseLost}
	clone.ID, clone.State, clone.Status = r.ID, r.State, r.Status
	clone.Map, clone.Fields = slices.Clone(r.Map), slices.Clone(r.Fields)
	clone.Version, clone.Host = strings.Clone(r.Version), strings.Clone(r.Host)
	return clone
}

// decodeEntry decodes a value's summary, and reports a running record with an expired lease as unknown.
func decodeEntry(id ID, value []byte, remaining time.Duration) (entry Entry, summarySize int) {
	entry = Entry{ID: id, Remaining: remaining, value: value}
	entry.Summary, summarySize, entry.Unreadable = decodeSummary(value)
	if entry.State == Running && entry.ttl-remaining > entry.lease {
		entry.State = Unknown
	}
	return entry, summarySize
}
