package store

import (
	"crypto/sha256"
	"encoding/hex"
	"fmt"

	"github.com/idemgate/idemgate/internal/httpmsg"
)

// Hash is a SHA-256 digest, written as 64 hex digits.
type Hash [sha256.Size]byte

// ID names a record in a backend.
type ID = Hash

func (h Hash) String() string {
	var text [2 * len(h)]byte
	hex.Encode(text[:], h[:])
	return string(text[:])
}

// ParseHash reads what String wrote.
func ParseHash(text string) (Hash, error) {
	raw, err := hex.DecodeString(text)
	if err != nil || len(raw) != len(Hash{}) {
		return Hash{}, fmt.Errorf("%q is not 64 hex digits", text)
	}
	return Hash(raw), nil
}

// Identity locates and decrypts a record. The id is public; the key material cannot be derived from it.
type Identity struct {
	ID          ID
	keyMaterial Hash
	key         string
}

// The first byte of each hashed tuple separates the domains.
const (
	domainRecordID byte = iota + 1
	domainRecordKey
	domainMarkerID
	domainMarkerKey
	_
	domainCredential
)

// Identify derives a record's identity. scope holds each scope source's name and value.
func Identify(namespace, policy string, scope httpmsg.Headers, key string) Identity {
	return deriveIdentity(domainRecordID, domainRecordKey, namespace, policy, scope, key)
}

func deriveIdentity(idDomain, keyDomain byte, namespace, policy string, scope httpmsg.Headers, key string) Identity {
	var buffer [512]byte
	tuple := appendText(appendText(append(buffer[:0], idDomain), namespace), policy)
	tuple = appendText(appendFields(tuple, scope), key)
	identity := Identity{ID: sha256.Sum256(tuple), key: key}
	tuple[0] = keyDomain
	identity.keyMaterial = sha256.Sum256(tuple)
	return identity
}

// HashCredentials returns the digest by which a record recognises its caller's credentials.
func (i Identity) HashCredentials(credentials httpmsg.Headers) Hash {
	var buffer [1024]byte
	return sha256.Sum256(appendFields(append(append(buffer[:0], domainCredential), i.keyMaterial[:]...), credentials))
}
