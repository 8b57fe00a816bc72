package store_test

import (
	"bytes"
	"crypto/aes"
	"crypto/cipher"
	"crypto/sha256"
	"encoding/binary"
	"encoding/hex"
	"errors"
	"flag"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"

	"github.com/idemgate/idemgate/canon"
	"github.com/idemgate/idemgate/internal/httpmsg"
	"github.com/idemgate/idemgate/store"
)

var addSamples = flag.Bool("add-samples", false, "write the sample records that testdata lacks; none is ever replaced")

var (
	fullIntent = store.Intent{
		Fingerprint: canon.Fingerprint{1, 31: 2}, Checksum: 1<<63 + 3, Map: []byte("map"), Version: "v2", Fields: []byte("fields"),
		Candidate: canon.MapID{4, 15: 5}, CandidateFingerprint: canon.Fingerprint{6, 31: 7}, Credential: store.Hash{8, 31: 9},
		Span: store.Span{TraceID: [16]byte{10, 15: 11}, SpanID: [8]byte{12, 7: 13}, Flags: 1}, Negotiated: true,
	}
	fullResponse = httpmsg.Response{
		Status:   201,
		Headers:  httpmsg.Headers{{Name: "location", Value: "/v1/payments/pay_1"}, {Name: "link", Value: "<a>"}, {Name: "link", Value: ""}},
		Body:     append(bytes.Repeat([]byte("long "), 40), 0, 0xff),
		Trailers: httpmsg.Headers{{Name: "grpc-status", Value: "0"}},
	}
	// sampleTime is when a synctest bubble begins.
	sampleTime = time.Date(2000, 1, 1, 0, 0, 0, 0, time.UTC)
)

// sample is a record of key-1, written by a released version, that every later version must read.
type sample struct {
	name, secret string
	state        store.State
	intent       store.Intent
	response     httpmsg.Response
	lost         bool
}

func listSamples() (all []sample) {
	for _, s := range []sample{
		{name: "running", state: store.Running, intent: plainIntent},
		{name: "unknown", state: store.Unknown, intent: plainIntent},
		{name: "finished", state: store.Finished, intent: plainIntent, response: created},
		{name: "finished-empty", state: store.Finished, intent: plainIntent, response: httpmsg.Response{Status: 204}},
		{name: "finished-lost", state: store.Finished, intent: plainIntent, response: httpmsg.Response{Status: 200}, lost: true},
		{name: "finished-every-field", state: store.Finished, intent: fullIntent, response: fullResponse},
	} {
		all = append(all, s)
		s.name, s.secret = s.name+"-with-secret", oldSecret
		all = append(all, s)
	}
	return all
}

// encodeCurrent returns the sample as this version writes it.
func (s sample) encodeCurrent(t *testing.T) (value []byte) {
	synctest.Test(t, func(t *testing.T) {
		b := newBackend(t)
		listener := newReplica(t, b, withSecrets(t, s.secret)).acquireClaim("key-1", s.intent)
		switch {
		case s.lost:
			listener.Claim.FinishLost(s.response.Status)
		case s.state == store.Finished:
			listener.Claim.Finish(&s.response)
		case s.state == store.Unknown:
			listener.Claim.Abandon()
		}
		synctest.Wait()
		value = b.getValue(t, identifyKey("key-1").ID)
	})
	return value
}

func (s sample) path() string { return filepath.Join("testdata", "format1", s.name+".hex") }

func (s sample) readFile(t testing.TB) []byte {
	t.Helper()
	text, err := os.ReadFile(s.path())
	if err != nil {
		t.Fatal(err)
	}
	value, err := hex.DecodeString(strings.Join(strings.Fields(string(text)), ""))
	if err != nil {
		t.Fatal(err)
	}
	return value
}

func (s sample) writeFile(t *testing.T) {
	var text []byte
	for line := range slices.Chunk(s.encodeCurrent(t), 48) {
		text = append(hex.AppendEncode(text, line), '\n')
	}
	if err := os.WriteFile(s.path(), text, 0o644); err != nil {
		t.Fatal(err)
	}
}

func TestReleasedRecordsAreReadable(t *testing.T) {
	for _, s := range listSamples() {
		t.Run(s.name, func(t *testing.T) {
			if _, err := os.Stat(s.path()); err != nil && *addSamples {
				s.writeFile(t)
			}
			b := newBackend(t)
			b.putValue(t, identifyKey("key-1").ID, s.readFile(t))
			options := withSecrets(t, newSecret+"\n"+oldSecret)
			options.CacheSize, options.CacheMaxAge = 1<<20, time.Hour
			f := newReplica(t, b, options)

			result := f.tryClaim("key-1", plainIntent)
			if result.Record == nil {
				t.Fatalf("a claim got %+v", result.ClaimResult)
			}
			s.expectRecord(t, result.Record)
			id := identifyKey("key-1")
			if cached := f.Cached(&id); (cached != nil) != (s.state == store.Finished) {
				t.Errorf("the LRU holds %+v", cached)
			} else if cached != nil {
				s.expectRecord(t, cached)
			}
		})
	}
}

func (s sample) expectRecord(t *testing.T, got *store.Record) {
	t.Helper()
	expected := &store.Record{Intent: s.intent, Response: s.response, ResponseLost: s.lost, Entry: store.Entry{
		ID: identifyKey("key-1").ID, Remaining: got.Remaining,
		Summary: store.Summary{
			Format: 1, State: s.state, Revision: got.Revision, Namespace: "edge", Policy: "payments", Route: "create-payment",
			Holder: "gateway-1", Status: s.response.Status, ClaimedAt: sampleTime, KeyHash: store.Format1KeyHash("key-1"),
		},
	}}
	if diff := cmp.Diff(expected, got, cmpopts.IgnoreUnexported(store.Entry{}, store.Summary{}), cmpopts.EquateEmpty()); diff != "" {
		t.Errorf("-expected +got:\n%s", diff)
	}
}

// layout encodes bytes as docs/records.md specifies, sharing no code with package store.
type layout []byte

func (l layout) appendBytes(b ...byte) layout { return append(l, b...) }
func (l layout) appendVarint(n int64) layout  { return binary.AppendUvarint(l, uint64(n)) }
func (l layout) appendString(text string) layout {
	return append(l.appendVarint(int64(len(text))), text...)
}

func (l layout) appendFields(list httpmsg.Headers) layout {
	l = l.appendVarint(int64(len(list)))
	for _, field := range list {
		l = l.appendString(field.Name).appendString(field.Value)
	}
	return l
}

func (s sample) encodePlaintext() layout {
	i, flags := s.intent, byte(0)
	if i.Negotiated {
		flags = 1 | 2 | 4 | 8
	}
	l := layout(binary.BigEndian.AppendUint64(layout{flags}.appendBytes(i.Fingerprint[:]...), i.Checksum))
	l = l.appendString(string(i.Map)).appendString(i.Version).appendString(string(i.Fields))
	if flags != 0 {
		l = slices.Concat(l, i.Candidate[:], i.CandidateFingerprint[:], i.Credential[:], i.Span.TraceID[:], i.Span.SpanID[:]).appendBytes(i.Span.Flags)
	}
	switch {
	case s.lost:
		return l.appendBytes(2)
	case s.state == store.Finished:
		return l.appendBytes(1).appendFields(s.response.Headers).appendFields(s.response.Trailers).appendString(string(s.response.Body))
	}
	return l.appendBytes(0)
}

// During a rollout, older replicas read what this release writes.
func TestWritesMatchDocumentedLayout(t *testing.T) {
	for _, s := range listSamples() {
		t.Run(s.name, func(t *testing.T) {
			s.secret = newSecret
			value := s.encodeCurrent(t)
			clearPart := layout{2, byte(s.state)}.appendBytes(value[2:18]...).
				appendVarint(300_000).appendVarint(30_000).appendVarint(300_000).appendVarint(sampleTime.UnixMilli()).appendVarint(int64(s.response.Status)).
				appendString("edge").appendString("payments").appendString("create-payment").appendString("gateway-1").appendBytes(claimOptions.KeyHash[:]...)
			rest, ok := bytes.CutPrefix(value, clearPart)
			if !ok {
				t.Fatalf("the value is\n%x, and should begin\n%x", value, []byte(clearPart))
			}

			key := sha256.Sum256(layout{2}.appendString("edge").appendString("payments").appendFields(scope).appendString("key-1"))
			secret := sha256.Sum256([]byte(s.secret))
			key = sha256.Sum256(append(secret[:], key[:]...))
			block, _ := aes.NewCipher(key[:])
			gcm, _ := cipher.NewGCM(block)
			got, err := gcm.Open(nil, rest[:12], rest[12:], clearPart)
			if expected := s.encodePlaintext(); err != nil || !bytes.Equal(got, expected) {
				t.Fatalf("the encrypted part is\n%x (%v), expected\n%x", got, err, []byte(expected))
			}
		})
	}
}

func TestEachWriteHasAFreshNonceAndRevision(t *testing.T) {
	s := listSamples()[0]
	first, second := s.encodeCurrent(t), s.encodeCurrent(t)
	nonce := bytes.Index(first, claimOptions.KeyHash[:]) + len(claimOptions.KeyHash)
	if bytes.Equal(first[2:10], second[2:10]) || bytes.Equal(first[nonce:nonce+12], second[nonce:nonce+12]) {
		t.Errorf("two writes are\n%x\n%x", first, second)
	}
}

func TestCorruptRecordIsNotAMiss(t *testing.T) {
	b := newBackend(t)
	f := newReplica(t, b, withSecrets(t, oldSecret))
	expectUnreadable := func(what string, offset int, value []byte) {
		t.Helper()
		b.putValue(t, identifyKey("key-1").ID, value)
		if listener := f.tryClaim("key-1", plainIntent); !errors.Is(listener.Err, store.ErrUnreadable) || listener.Record != nil || listener.Claim != nil {
			t.Fatalf("%s at byte %d returned %+v", what, offset, listener.ClaimResult)
		}
	}
	all := listSamples()
	for _, s := range []sample{all[0], all[len(all)-1]} {
		original := s.readFile(t)
		for offset := range original {
			for _, mask := range []byte{0x01, 0x02, 0x80} {
				changed := slices.Clone(original)
				changed[offset] ^= mask
				expectUnreadable("a flipped bit", offset, changed)
			}
			if offset > 0 {
				expectUnreadable("truncation", offset, original[:offset])
			}
		}
		expectUnreadable("an added byte", len(original), append(original, 0))
	}
}

func TestErrorNamesUnknownFormat(t *testing.T) {
	b := newBackend(t)
	b.putValue(t, identifyKey("key-1").ID, []byte{store.Format + 1, 1, 2, 3})
	if _, err := newReplica(t, b, store.Options{}).showRecord("key-1"); !errors.Is(err, store.ErrUnreadable) || !strings.Contains(err.Error(), "format 3") {
		t.Errorf("got %v", err)
	}
}

func TestRecordDecryptsOnlyUnderItsID(t *testing.T) {
	b := newBackend(t)
	f := newReplica(t, b, store.Options{})
	f.saveResponse("key-1", created)
	b.putValue(t, identifyKey("key-2").ID, b.getValue(t, identifyKey("key-1").ID))
	if record, err := f.showRecord("key-2"); !errors.Is(err, store.ErrUnreadable) {
		t.Errorf("another key opened %+v, %v", record, err)
	}
	if record, err := f.Show(t.Context(), store.Identity{ID: identifyKey("key-1").ID}); !errors.Is(err, store.ErrUnreadable) {
		t.Errorf("the id alone opened %+v, %v", record, err)
	}
}

// A value cannot be authenticated without the key, so only the samples may decrypt, alone or behind an executed mark.
func FuzzValue(f *testing.F) {
	var genuine [][]byte
	for _, s := range listSamples() {
		genuine = append(genuine, s.readFile(f))
		f.Add(s.readFile(f))
	}
	f.Add([]byte{1, 2})
	f.Add(encodeMark(genuine[0]))
	f.Add(append([]byte{1, 1}, bytes.Repeat([]byte{0xff}, 100)...))
	b := newBackend(f)
	s := newReplica(f, b, withSecrets(f, oldSecret))
	f.Fuzz(func(t *testing.T, value []byte) {
		if len(value) == 0 {
			return
		}
		b.putValue(t, identifyKey("key-1").ID, value)
		record, err := s.Show(t.Context(), identifyKey("key-1"))
		isMarked := err == nil && record.IsMarkedExecuted() && record.ResponseLost
		isGenuine := slices.ContainsFunc(genuine, func(g []byte) bool { return bytes.Equal(g, value) || isMarked && bytes.HasSuffix(value, g) })
		if (err == nil) != isGenuine {
			t.Errorf("%x returned %v", value, err)
		}
	})
}

func TestHostIsStoredEncrypted(t *testing.T) {
	for _, intent := range []store.Intent{plainIntent, fullIntent} {
		b := newBackend(t)
		f := newReplica(t, b, store.Options{CacheSize: 1 << 20, CacheMaxAge: time.Hour})
		intent.Host = "api.example.com"
		f.acquireClaim("key", intent).finishAndWait(fullResponse)
		id := identifyKey("key")
		for _, record := range []*store.Record{f.Cached(&id), f.tryClaim("key", plainIntent).Record} {
			if diff := cmp.Diff(intent, record.Intent) + cmp.Diff(fullResponse, record.Response) + cmp.Diff(intent, record.WithoutResponse().Intent); diff != "" {
				t.Error(diff)
			}
		}
		if bytes.Contains(b.getValue(t, id.ID), []byte(intent.Host)) {
			t.Error("the stored value contains the host in plaintext")
		}
	}
}
