package canon

import (
	"bytes"
	"encoding/base64"

	"github.com/idemgate/idemgate/canon/internal/jsondoc"
)

// readClaims replaces b.content, a JSON Web Token in compact serialization (RFC 7519), by its claims, and indexes
// them in s.
func (b *body) readClaims(s *jsondoc.Scanner) *BodyError {
	token := bytes.TrimSpace(bytes.TrimPrefix(b.content, byteOrderMark))
	switch bytes.Count(token, []byte(".")) {
	case 2:
	case 4:
		return &BodyError{Reason: "the JWT is encrypted, so its claims cannot be read"}
	default:
		return &BodyError{Reason: "expected a JWT of three dot-separated parts"}
	}
	header, rest, _ := bytes.Cut(token, []byte("."))
	payload, _, _ := bytes.Cut(rest, []byte("."))
	var err error
	if b.transcoded, err = base64.RawURLEncoding.AppendDecode(b.transcoded[:0], bytes.TrimRight(payload, "=")); err != nil {
		return &BodyError{Offset: len(header) + 1, Reason: "the JWT's claims are not valid base64url"}
	}
	b.content = b.transcoded
	if err := s.Scan(b.content); err != nil {
		return &BodyError{Offset: err.Offset, Reason: "in the JWT's claims, " + err.Reason}
	}
	return nil
}
