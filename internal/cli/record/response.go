package record

import (
	"errors"
	"fmt"
	"net/http"
	"strings"

	"golang.org/x/net/http/httpguts"

	"github.com/idemgate/idemgate/internal/httpmsg"
)

// maxHeaderBytes reserves capacity for Envoy's own headers within its default limit of 60 KiB.
const maxHeaderBytes = 48 << 10

// parseResponseHead validates an operator's status and header lines, and returns a response without a body.
func parseResponseHead(status int, headerLines []string, hasBody bool) (httpmsg.Response, error) {
	response := httpmsg.Response{Status: status}
	if status < 200 || status > 599 {
		return response, fmt.Errorf("status %d is not from 200 to 599", status)
	}
	if hasBody && (status == http.StatusNoContent || status == http.StatusResetContent || status == http.StatusNotModified) {
		return response, fmt.Errorf("status %d has no body", status)
	}
	for _, line := range headerLines {
		name, value, found := strings.Cut(line, ":")
		name, value = strings.ToLower(name), strings.Trim(value, " \t")
		switch {
		case !found || !httpguts.ValidHeaderFieldName(name) || !httpguts.ValidHeaderFieldValue(value):
			return response, errors.New("a header must have the form 'Name: value', on one line")
		case httpmsg.IsHopByHop(name) || name == "content-length" || name == httpmsg.HeaderReplayed || name == httpmsg.HeaderRefused || name == httpmsg.HeaderLocalReply:
			return response, fmt.Errorf("a stored response cannot set %s", name)
		}
		response.Headers = append(response.Headers, httpmsg.Field{Name: name, Value: value})
	}
	if response.Headers.Size() > maxHeaderBytes {
		return response, fmt.Errorf("the headers are over %d KiB", maxHeaderBytes>>10)
	}
	if _, count := response.Headers.Find("content-type"); count == 0 && hasBody {
		response.Headers = append(response.Headers, httpmsg.Field{Name: "content-type", Value: "application/json"})
	}
	return response, nil
}
