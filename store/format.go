package store

import (
	"encoding/binary"
	"fmt"
	"time"

	"github.com/idemgate/idemgate/internal/httpmsg"
)

// Format is the version of the stored layout: summary, nonce, then the encrypted intent and response.
// The summary is authenticated with the rest. docs/records.md lists the fields.
const Format = 2

// format1 is only read. It has an unkeyed Summary.KeyHash, and no Intent.Host.
const format1 = 1

const (
	nonceSize = 12
	tagSize   = 16
)

// Flags in the state byte of format 2. Each adds optional fields to the end of the summary.
const (
	hasMayRunUntil = 0x10 << iota
	hasLookups
	hasSettlement
	summaryFlags = hasMayRunUntil | hasLookups | hasSettlement
)

// executedMark replaces the state byte in a value that MarkExecuted wrote. A settlement follows it,
// and then the earlier value, unchanged, since that cannot be encrypted again without the record's key.
const executedMark = 5

// Flags before the intent.
const (
	hasCandidate = 1 << iota
	hasCredential
	hasSpan
	wasNegotiated
	hasHost
	intentFlags = 1<<iota - 1
)

// What follows the intent.
const (
	noResponse = iota
	completeResponse
	lostResponse
)

// flags returns which optional fields the summary has, and an upper bound of its encoded size.
func (s *Summary) flags() (flags byte, size int) {
	const fixed, numbers = 2 + 8 + 8 + len(Hash{}), 9
	size = fixed + numbers*binary.MaxVarintLen32 + 4*binary.MaxVarintLen32 +
		len(s.Namespace) + len(s.Policy) + len(s.Route) + len(s.Holder)
	isPending := s.State == Running || s.State == Unknown
	if isPending && !s.MayRunUntil.IsZero() {
		flags, size = flags|hasMayRunUntil, size+binary.MaxVarintLen64
	}
	if isPending && s.LookupCount != 0 {
		flags, size = flags|hasLookups, size+binary.MaxVarintLen64
	}
	if !s.Settlement.IsZero() {
		flags, size = flags|hasSettlement, size+3*binary.MaxVarintLen64+len(s.Settlement.By)+len(s.Settlement.Reason)
	}
	return flags, size
}

func appendSummary(dst []byte, s *Summary) []byte {
	flags, _ := s.flags()
	dst = append(dst, Format, byte(s.State)|flags)
	dst = binary.BigEndian.AppendUint64(dst, s.Revision)
	dst = binary.BigEndian.AppendUint64(dst, s.claimID)
	for _, number := range [...]int64{
		s.ttl.Milliseconds(), s.lease.Milliseconds(), s.retention.Milliseconds(), s.ClaimedAt.UnixMilli(), int64(s.Status),
	} {
		dst = binary.AppendUvarint(dst, uint64(number))
	}
	for _, text := range [...]string{s.Namespace, s.Policy, s.Route, s.Holder} {
		dst = appendText(dst, text)
	}
	dst = append(dst, s.KeyHash[:]...)
	if flags&hasMayRunUntil != 0 {
		dst = appendTime(dst, s.MayRunUntil)
	}
	if flags&hasLookups != 0 {
		dst = binary.AppendUvarint(dst, uint64(s.LookupCount))
	}
	if flags&hasSettlement != 0 {
		dst = appendSettlement(dst, s.Settlement)
	}
	return dst
}

// appendTime encodes t in milliseconds since 1970, and the zero time as 0.
func appendTime(dst []byte, t time.Time) []byte {
	return binary.AppendUvarint(dst, uint64(max(t.UnixMilli(), 0)))
}

func (r *reader) time() time.Time {
	if milliseconds := r.uvarint(); milliseconds != 0 {
		return time.UnixMilli(int64(milliseconds))
	}
	return time.Time{}
}

func appendSettlement(dst []byte, s Settlement) []byte {
	return appendText(appendText(appendTime(dst, s.At), s.By), s.Reason)
}

func (r *reader) settlement() Settlement {
	return Settlement{At: r.time(), By: r.text(), Reason: r.text()}
}

// encodeExecutedMark returns value behind a mark. The mark is not authenticated.
func encodeExecutedMark(value []byte, settlement Settlement) []byte {
	return append(appendSettlement([]byte{Format, executedMark}, settlement), value...)
}

// decodeSummary returns the summary, and the size of all that precedes the nonce.
//
// Anyone who can write to the store can forge a mark, so its only effect is to finish an unfinished
// record without a status or a response. That makes no retry run, and replays nothing.
func decodeSummary(value []byte) (s Summary, size int, err error) {
	if len(value) < 2 || value[0] != Format || value[1] != executedMark {
		return decodeUnmarkedSummary(value)
	}
	r := reader{rest: value[2:]}
	settlement := r.settlement()
	s, size, err = decodeUnmarkedSummary(r.rest)
	if err != nil || s.State != Running && s.State != Unknown {
		return Summary{}, 0, fmt.Errorf("%w: its executed mark is damaged", ErrUnreadable)
	}
	s.State, s.Settlement, s.markSize = Finished, settlement, len(value)-len(r.rest)
	s.MayRunUntil, s.LookupCount = time.Time{}, 0
	// Another claim id makes a late write of the original claim fail.
	s.claimID++
	return s, s.markSize + size, nil
}

func decodeUnmarkedSummary(value []byte) (s Summary, size int, err error) {
	r := reader{rest: value}
	if s.Format = int(r.byte()); s.Format != Format && s.Format != format1 {
		return Summary{}, 0, fmt.Errorf("%w: format %d is not known to this version", ErrUnreadable, s.Format)
	}
	state, flags := r.byte(), byte(0)
	if s.Format != format1 {
		flags = state & summaryFlags
	}
	s.State = State(state &^ flags)
	s.Revision, s.claimID = r.uint64(), r.uint64()
	s.ttl, s.lease, s.retention = r.duration(), r.duration(), r.duration()
	s.ClaimedAt = time.UnixMilli(int64(r.uvarint()))
	s.Status = int(r.uvarint())
	s.Namespace, s.Policy, s.Route, s.Holder = r.text(), r.text(), r.text(), r.text()
	r.fill(s.KeyHash[:])
	if flags&hasMayRunUntil != 0 {
		s.MayRunUntil = r.time()
	}
	if flags&hasLookups != 0 {
		s.LookupCount = int(r.uvarint())
	}
	if flags&hasSettlement != 0 {
		s.Settlement = r.settlement()
	}
	if r.truncated || s.State < Running || s.State > marker {
		return Summary{}, 0, fmt.Errorf("%w: its summary is damaged", ErrUnreadable)
	}
	return s, len(value) - len(r.rest), nil
}

func (i *Intent) flags() (flags byte, size int) {
	size = 1 + len(i.Fingerprint) + 8 + 3*binary.MaxVarintLen32 + len(i.Map) + len(i.Version) + len(i.Fields)
	if i.Candidate != (Intent{}).Candidate {
		flags, size = flags|hasCandidate, size+len(i.Candidate)+len(i.CandidateFingerprint)
	}
	if i.Credential != (Hash{}) {
		flags, size = flags|hasCredential, size+len(i.Credential)
	}
	if i.Span != (Span{}) {
		flags, size = flags|hasSpan, size+len(i.Span.TraceID)+len(i.Span.SpanID)+1
	}
	if i.Host != "" {
		flags, size = flags|hasHost, size+binary.MaxVarintLen32+len(i.Host)
	}
	if i.Negotiated {
		flags |= wasNegotiated
	}
	return flags, size
}

func appendIntent(dst []byte, i *Intent) []byte {
	flags, _ := i.flags()
	dst = append(append(dst, flags), i.Fingerprint[:]...)
	dst = binary.BigEndian.AppendUint64(dst, i.Checksum)
	dst = appendText(appendText(appendText(dst, i.Map), i.Version), i.Fields)
	if flags&hasCandidate != 0 {
		dst = append(append(dst, i.Candidate[:]...), i.CandidateFingerprint[:]...)
	}
	if flags&hasCredential != 0 {
		dst = append(dst, i.Credential[:]...)
	}
	if flags&hasSpan != 0 {
		dst = append(append(append(dst, i.Span.TraceID[:]...), i.Span.SpanID[:]...), i.Span.Flags)
	}
	if flags&hasHost != 0 {
		dst = appendText(dst, i.Host)
	}
	return dst
}

func (r *reader) intent(i *Intent) {
	flags := r.byte()
	r.truncated = r.truncated || flags&^intentFlags != 0
	r.fill(i.Fingerprint[:])
	i.Checksum = r.uint64()
	i.Map, i.Version, i.Fields = r.bytes(), r.text(), r.bytes()
	if flags&hasCandidate != 0 {
		r.fill(i.Candidate[:])
		r.fill(i.CandidateFingerprint[:])
	}
	if flags&hasCredential != 0 {
		r.fill(i.Credential[:])
	}
	if flags&hasSpan != 0 {
		r.fill(i.Span.TraceID[:])
		r.fill(i.Span.SpanID[:])
		i.Span.Flags = r.byte()
	}
	if flags&hasHost != 0 {
		i.Host = r.text()
	}
	i.Negotiated = flags&wasNegotiated != 0
}

// encodeRecord returns a record's plaintext, with a gap for the nonce and capacity for the tag.
// A finished record with a nil response is encoded as lostResponse.
func encodeRecord(s *Summary, intent *Intent, response *httpmsg.Response) (plaintext []byte, summarySize int) {
	_, size := intent.flags()
	_, maxSummarySize := s.flags()
	size += maxSummarySize + nonceSize + 1 + tagSize
	if response != nil {
		const perField = 2 * 3
		size += 3*binary.MaxVarintLen32 + perField*(len(response.Headers)+len(response.Trailers)) +
			response.Headers.Size() + response.Trailers.Size() + len(response.Body)
	}
	plaintext = appendSummary(make([]byte, 0, size), s)
	summarySize = len(plaintext)
	plaintext = appendIntent(plaintext[:summarySize+nonceSize], intent)
	switch {
	case response != nil:
		plaintext = appendFields(appendFields(append(plaintext, completeResponse), response.Headers), response.Trailers)
		return appendText(plaintext, response.Body), summarySize
	case s.State == Finished:
		return append(plaintext, lostResponse), summarySize
	}
	return append(plaintext, noResponse), summarySize
}

// decodeContent reads what follows the nonce into a record that has its Entry.
func decodeContent(content []byte, record *Record) error {
	r := reader{rest: content}
	r.intent(&record.Intent)
	record.Response.Status = record.Status
	kind := r.byte()
	if kind == completeResponse {
		record.Response.Headers, record.Response.Trailers, record.Response.Body = r.fields(), r.fields(), r.bytes()
	}
	record.ResponseLost = kind == lostResponse || record.IsMarkedExecuted()
	wasEncryptedFinished := record.State == Finished && !record.IsMarkedExecuted()
	if r.truncated || len(r.rest) > 0 || kind > lostResponse || (kind != noResponse) != wasEncryptedFinished {
		return fmt.Errorf("%w: its encrypted part is damaged", ErrUnreadable)
	}
	return nil
}
