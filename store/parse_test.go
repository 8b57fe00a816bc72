package store

import (
	"bytes"
	"errors"
	"reflect"
	"slices"
	"testing"

	"github.com/idemgate/idemgate/internal/httpmsg"
)

// FuzzContent fuzzes the parser of decrypted content.
func FuzzContent(f *testing.F) {
	intent := &Intent{Map: []byte("m"), Version: "1", Credential: Hash{1}, Span: Span{Flags: 1}, Candidate: [16]byte{1}}
	for _, response := range []*httpmsg.Response{nil, {}, {Headers: httpmsg.Headers{{Name: "a", Value: "b"}}, Body: []byte("c"), Trailers: httpmsg.Headers{{}}}} {
		plain, summarySize := encodeRecord(&Summary{State: Finished}, intent, response)
		f.Add(plain[summarySize+nonceSize:])
	}
	f.Add(append(append(make([]byte, 44), completeResponse), bytes.Repeat([]byte{0xff}, 9)...))
	f.Fuzz(func(t *testing.T, content []byte) {
		var first, second Record
		first.State, second.State = Finished, Finished
		if err := decodeContent(content, &first); err != nil {
			if !errors.Is(err, ErrUnreadable) {
				t.Fatalf("%v is not ErrUnreadable", err)
			}
			return
		}
		response := &first.Response
		if first.ResponseLost {
			response = nil
		}
		plain, summarySize := encodeRecord(&first.Summary, &first.Intent, response)
		if err := decodeContent(plain[summarySize+nonceSize:], &second); err != nil {
			t.Fatal(err)
		}
		if first.Candidate == second.Candidate && first.Candidate == [16]byte{} {
			// CandidateFingerprint is not encoded when there is no candidate.
			first.CandidateFingerprint = second.CandidateFingerprint
		}
		if !reflect.DeepEqual(first, second) {
			t.Fatalf("%+v was decoded as %+v", first, second)
		}
	})
}

func FuzzSecrets(f *testing.F) {
	for _, text := range []string{"", "short", "0123456789abcdef", "0123456789abcdef\n\n fedcba9876543210 \n", "0123456789abcdef\r0123456789abcdef", "\xff\xfe"} {
		f.Add([]byte(text))
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		secrets, err := parseSecrets(data)
		if err != nil {
			return
		}
		if len(secrets) < 1 || len(secrets) > maxSecrets {
			t.Fatalf("got %v", secrets)
		}
		const mark = "\ufeff"
		resaved := slices.Concat([]byte(mark), bytes.ReplaceAll(bytes.TrimPrefix(data, []byte(mark)), []byte("\n"), []byte("\r\n")), []byte("\r\n"))
		if again, err := parseSecrets(resaved); !equalSecrets(again, secrets) {
			t.Fatalf("with a BOM and CRLF, %q has different secrets (%v)", data, err)
		}
	})
}
