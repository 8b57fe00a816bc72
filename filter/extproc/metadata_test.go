package extproc

import (
	"reflect"
	"strings"
	"testing"

	"google.golang.org/protobuf/proto"

	"github.com/idemgate/idemgate/filter"
)

func TestMetadataDecodes(t *testing.T) {
	for _, size := range []int{0, 64, 1000} {
		labels := &filter.Labels{Fingerprint: strings.Repeat("f", size), Outcome: "hit"}
		expected := map[string]any{"outcome": "hit"}
		if size > 0 {
			expected["fingerprint"] = labels.Fingerprint
		}
		sent, got := requestBodyReply(nil), new(reply)
		setMetadata(sent, labels)
		wire, err := proto.Marshal(sent)
		if err != nil || proto.Unmarshal(wire, got) != nil || got.GetRequestBody() == nil ||
			!reflect.DeepEqual(got.GetDynamicMetadata().AsMap(), map[string]any{"idemgate": expected}) {
			t.Errorf("got %v, %v", got, err)
		}
	}
}
