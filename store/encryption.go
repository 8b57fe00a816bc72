package store

import (
	"crypto/aes"
	"crypto/cipher"
	"crypto/rand"
	"crypto/sha256"
	"fmt"
	"slices"
)

// newCipher returns the AES-256-GCM cipher of one record under one secret.
// A zero secretDigest selects the cipher of a format 1 record that was written without a secret.
func newCipher(identity *Identity, secretDigest Hash) cipher.AEAD {
	key := identity.keyMaterial
	if secretDigest != (Hash{}) {
		var both [2 * len(key)]byte
		copy(both[copy(both[:], secretDigest[:]):], key[:])
		key = sha256.Sum256(both[:])
	}
	block, err := aes.NewCipher(key[:])
	if err != nil {
		panic(err) // Only the key's size can be wrong, and that is fixed.
	}
	aead, err := cipher.NewGCM(block)
	if err != nil {
		panic(err)
	}
	return aead
}

func (s *Store) newWriteCipher(identity *Identity) cipher.AEAD {
	return newCipher(identity, s.Secret().digest)
}

// encrypt encrypts the result of encodeRecord in place. The summary is authenticated, not encrypted.
func encrypt(aead cipher.AEAD, plaintext []byte, summarySize int) []byte {
	start := summarySize + nonceSize
	_, _ = rand.Read(plaintext[summarySize:start]) // It never fails.
	plaintext = slices.Grow(plaintext, tagSize)
	ciphertext := aead.Seal(plaintext[start:start], plaintext[summarySize:start], plaintext[start:], plaintext[:summarySize])
	return plaintext[:start+len(ciphertext)]
}

// decrypt tries each secret on an entry, and returns the record and its plaintext in the layout of encodeRecord.
// likelyCipher, if not nil, is tried before any other cipher is created.
func (s *Store) decrypt(identity *Identity, likelyCipher cipher.AEAD, entry Entry, summarySize int) (*Record, []byte, error) {
	if entry.Unreadable != nil {
		return nil, nil, entry.Unreadable
	}
	value, start := entry.value, summarySize+nonceSize
	if len(value) < start+tagSize {
		return nil, nil, fmt.Errorf("%w: it is truncated", ErrUnreadable)
	}
	plaintext := make([]byte, len(value)-tagSize)
	copy(plaintext, value[:start])
	tryCipher := func(aead cipher.AEAD) bool {
		_, err := aead.Open(plaintext[start:start], value[summarySize:start], value[start:], value[entry.markSize:summarySize])
		return err == nil
	}
	decrypted := likelyCipher != nil && tryCipher(likelyCipher)
	for _, secret := range s.Secrets() {
		decrypted = decrypted || tryCipher(newCipher(identity, secret.digest))
	}
	// The record may have been written before secretsFile was set.
	if entry.Format == format1 {
		decrypted = decrypted || tryCipher(newCipher(identity, Hash{}))
	} else {
		decrypted = decrypted || tryCipher(newCipher(identity, processSecret().digest))
	}
	if !decrypted {
		return nil, nil, fmt.Errorf("%w: it is damaged, or encrypted with a secret that secretsFile lacks", ErrUnreadable)
	}
	record := &Record{Entry: entry}
	if err := decodeContent(plaintext[start:], record); err != nil {
		return nil, nil, err
	}
	return record, plaintext, nil
}
