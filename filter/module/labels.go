package module

// #include "abi.h"
import "C"

import (
	"strings"

	"github.com/idemgate/idemgate/filter"
)

// labels is what has been published to Envoy.
type labels struct {
	// changed is set until the new values are published.
	changed              *filter.Labels
	fingerprint, outcome string
	traced               bool
}

// readParent reads the ids of Envoy's span.
func (s *stream) readParent() (parent filter.Parent) {
	if span := C.envoy_dynamic_module_callback_http_get_active_span(s.envoy); span != 0 {
		s.labels.traced = true
		parent.TraceID = strings.Clone(viewString(C.idemgate_trace_id(span)))
		parent.SpanID = strings.Clone(viewString(C.idemgate_span_id(span)))
	}
	return parent
}

// publishLabels cannot wait for the stream's end: Envoy finishes its span before the last hook.
func (s *stream) publishLabels() {
	current := s.labels.changed
	if current == nil {
		return
	}
	s.labels.changed = nil
	s.setMetadata(current)
	if !s.labels.traced {
		return
	}
	if span := C.envoy_dynamic_module_callback_http_get_active_span(s.envoy); span != 0 {
		current.Tags(func(name, value string) {
			C.envoy_dynamic_module_callback_http_span_set_tag(span, toText(name), toText(value))
		})
	}
}

func (s *stream) setMetadata(current *filter.Labels) {
	set := func(key string, published *string, value string) {
		if value != *published {
			*published = value
			C.envoy_dynamic_module_callback_http_set_dynamic_metadata_string(s.envoy, toText(filter.MetadataNamespace), toText(key), toText(value))
		}
	}
	set(filter.MetadataFingerprint, &s.labels.fingerprint, current.Fingerprint)
	set(filter.MetadataOutcome, &s.labels.outcome, current.Outcome)
}
