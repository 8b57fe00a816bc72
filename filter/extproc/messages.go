package extproc

import (
	"net/http"
	"strconv"
	"strings"

	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	extprocv3 "github.com/envoyproxy/go-control-plane/envoy/service/ext_proc/v3"
	"google.golang.org/protobuf/types/known/structpb"

	"github.com/idemgate/idemgate/filter"
	"github.com/idemgate/idemgate/internal/httpmsg"
)

// attributeSet is where Envoy puts the attributes, whatever the filter is named.
const attributeSet = "envoy.filters.http.ext_proc"

// readRequestLine reads the pseudo-headers.
func readRequestLine(headers *corev3.HeaderMap) (head filter.RequestHead, ok bool) {
	hasAuthority := false
	for _, h := range headers.GetHeaders() {
		switch h.GetKey() {
		case ":method":
			head.Method = string(h.RawValue)
		case ":authority":
			head.Authority, hasAuthority = string(h.RawValue), true
		case ":path":
			head.Target = string(h.RawValue)
		}
	}
	return head, head.Method != "" && hasAuthority && (head.Target != "" || head.Method == http.MethodConnect)
}

// readResponseHead treats a response as a local reply unless the attributes prove otherwise.
func readResponseHead(headers *corev3.HeaderMap, message *extprocv3.ProcessingRequest) (filter.ResponseHead, bool) {
	head := filter.ResponseHead{Headers: copyFields(headers), Attempts: -1}
	for _, h := range headers.GetHeaders() {
		if h.GetKey() == ":status" {
			head.Status, _ = strconv.Atoi(string(h.RawValue)) // The range check below covers an error.
			break
		}
	}
	attributes := readAttributes(message)
	if details := attributes["response.code_details"].GetStringValue(); details != "via_upstream" {
		head.Local, head.Details = true, details
	}
	if count, ok := attributes["upstream.request_attempt_count"].GetKind().(*structpb.Value_NumberValue); ok && count.NumberValue >= 0 {
		head.Attempts = int(min(count.NumberValue, 1<<30))
	}
	return head, head.Status >= 100 && head.Status <= 999
}

// copyFields copies all values into one string.
func copyFields(headers *corev3.HeaderMap) httpmsg.Headers {
	size := 0
	for _, h := range headers.GetHeaders() {
		size += len(h.GetRawValue())
	}
	var values strings.Builder
	values.Grow(size)
	fields := make(httpmsg.Headers, 0, len(headers.GetHeaders()))
	for _, h := range headers.GetHeaders() {
		if name := h.GetKey(); name != "" && name[0] != ':' {
			start := values.Len()
			values.Write(h.RawValue)
			fields = append(fields, httpmsg.Field{Name: name, Value: values.String()[start:]})
		}
	}
	return fields
}

func readAttributes(message *extprocv3.ProcessingRequest) map[string]*structpb.Value {
	return message.GetAttributes()[attributeSet].GetFields()
}

// readCluster returns the cluster of Envoy's route, if it has one. Envoy omits an attribute without a
// value, so only has(...) distinguishes such a route from a configuration that lacks the first.
func readCluster(message *extprocv3.ProcessingRequest) (name string, configured bool) {
	attributes := readAttributes(message)
	name = attributes["xds.cluster_name"].GetStringValue()
	hasCluster, found := attributes["has(xds.cluster_name)"]
	return name, found && hasCluster.GetBoolValue() == (name != "")
}

func readPeerIdentity(message *extprocv3.ProcessingRequest) string {
	attributes := readAttributes(message)
	return filter.PeerIdentity(
		attributes["connection.uri_san_peer_certificate"].GetStringValue(),
		attributes["connection.dns_san_peer_certificate"].GetStringValue(),
		attributes["connection.subject_peer_certificate"].GetStringValue(),
	)
}
