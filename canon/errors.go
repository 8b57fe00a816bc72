package canon

import (
	"errors"
	"fmt"

	"github.com/idemgate/idemgate/canon/internal/jsondoc"
)

// ErrTooLarge means that a body is over Request.Limit once decoded, or over MaxBody.
var ErrTooLarge = errors.New("the body is too large once decoded")

// BodyError describes an invalid body. It never contains body content.
type BodyError struct {
	// Offset counts bytes from the start of the body, after any decompression.
	// For JSON in another charset it counts in the UTF-8 text, for gRPC in the message, and for a JWT in the claims.
	Offset int
	Reason string
}

func (e *BodyError) Error() string {
	return fmt.Sprintf("%s at byte %d", e.Reason, e.Offset)
}

// newBodyError returns nil if err is nil.
func newBodyError(err *jsondoc.SyntaxError) *BodyError {
	if err == nil {
		return nil
	}
	return &BodyError{Offset: err.Offset, Reason: err.Reason}
}

// OptionError describes one invalid value of Options.
type OptionError struct {
	// Field is the option's name in a policy, such as "include" or "ignoreQuery".
	Field string
	// Value is the invalid entry. For "normalize" it is the pointer.
	Value  string
	Reason string
}

func (e *OptionError) Error() string {
	return fmt.Sprintf("%s: %q %s", e.Field, e.Value, e.Reason)
}
