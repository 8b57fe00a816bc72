package store

import (
	"crypto/hmac"
	"crypto/rand"
	"crypto/sha256"
	"hash"
	"sync"

	"github.com/idemgate/idemgate/canon"
	"github.com/idemgate/idemgate/internal/httpmsg"
)

// Secret is one line of store.secretsFile. It keys the encryption of records, and every hash that
// is visible outside their encrypted part, so that no guess can be tested without it.
type Secret struct {
	digest Hash
	macs   sync.Pool
}

// NewSecret returns the secret with the given text.
func NewSecret(text []byte) *Secret {
	s := &Secret{digest: sha256.Sum256(text)}
	s.macs.New = func() any { return &mac{Hash: hmac.New(sha256.New, s.digest[:])} }
	return s
}

// processSecret stands in for a missing secretsFile, which only memory:// allows.
var processSecret = sync.OnceValue(func() *Secret { return NewSecret([]byte(rand.Text())) })

// mac pairs an HMAC state with a message buffer, so that hashing does not allocate.
type mac struct {
	hash.Hash
	buffer []byte
}

// hash returns the HMAC-SHA-256 of a label, a zero byte and what appendMessage appends.
func (s *Secret) hash(label string, appendMessage func([]byte) []byte) Hash {
	m := s.macs.Get().(*mac)
	defer s.macs.Put(m)
	m.buffer = appendMessage(append(append(m.buffer[:0], label...), 0))
	m.Reset()
	m.Write(m.buffer)
	m.buffer = m.Sum(m.buffer[:0])
	return Hash(m.buffer)
}

// HashKey returns the hash under which a key appears in spans and records.
// It covers the key alone, so it is the same in every service that has this secret.
func (s *Secret) HashKey(key string) Hash {
	return s.hash("key", func(dst []byte) []byte { return append(dst, key...) })
}

// HashScope returns the hash under which a caller appears in spans.
func (s *Secret) HashScope(scope httpmsg.Headers) Hash {
	return s.hash("scope", func(dst []byte) []byte { return appendFields(dst, scope) })
}

// HashFingerprint returns the hash under which a fingerprint appears in spans, metadata and logs.
func (s *Secret) HashFingerprint(fingerprint canon.Fingerprint) Hash {
	return s.hash("fingerprint", func(dst []byte) []byte { return append(dst, fingerprint[:]...) })
}

// HashReference returns the hash under which a business reference, such as an order id, appears in spans.
// It covers the reference's name and value alone, so it is the same in every service that has this secret.
func (s *Secret) HashReference(name, value string) Hash {
	return s.hash("reference", func(dst []byte) []byte { return append(appendText(dst, name), value...) })
}

// HashField returns the hash under which a JSON pointer that the policy does not mention appears in spans.
func (s *Secret) HashField(pointer string) Hash {
	return s.hash("field", func(dst []byte) []byte { return append(dst, pointer...) })
}

// Format1KeyHash returns the unkeyed hash that a format 1 record holds in Summary.KeyHash.
func Format1KeyHash(key string) Hash { return sha256.Sum256([]byte(key)) }
