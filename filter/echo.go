package filter

import (
	"slices"

	"github.com/idemgate/idemgate/internal/httpmsg"
)

// echoHeaders returns response with the request's values of each of names, in place of its own.
// It does not change the elements of response, which a record may share.
func echoHeaders(response, request httpmsg.Headers, names []string) httpmsg.Headers {
	if len(names) == 0 {
		return response
	}
	echoed := slices.DeleteFunc(slices.Clone(request), func(field httpmsg.Field) bool { return !slices.Contains(names, field.Name) })
	kept := slices.DeleteFunc(slices.Clone(response), func(field httpmsg.Field) bool {
		_, count := echoed.Find(field.Name)
		return count > 0
	})
	return append(kept, echoed...)
}
