package module

// #include "abi.h"
import "C"

import (
	"strings"

	"github.com/idemgate/idemgate/filter"
	"github.com/idemgate/idemgate/internal/guard"
)

// stream is one guarded request. Only its worker uses it, except for the waker.
//
// Hooks nest: sending a response or resuming can run later hooks, including the last, before it
// returns. So the stream is updated first, and no lock is held during such a call.
type stream struct {
	envoy C.envoy_filter
	// context is nil once the stream is complete.
	context  *C.stream_context
	exchange *filter.Exchange
	waker    waker

	// lastAction is the action of the latest step.
	lastAction filter.Action
	// forwarded is set once the request has continued, and responseStarted once Envoy's response has begun.
	forwarded, responseStarted bool
	protocol                   filter.Protocol
	// drainedBytes is how much of the request's body has been removed from Envoy, and exists only in the exchange.
	drainedBytes int

	// isLocalReply and details describe a response that Envoy is generating.
	isLocalReply bool
	details      string

	// deferredResponse is sent from the next scheduled event.
	deferredResponse *filter.LocalResponse

	labels labels
}

func (s *stream) perform(step filter.Step) {
	if step.Labels != nil {
		s.labels.changed = step.Labels
	}
	s.editHeaders(&step)
	switch step.Action {
	case filter.Idle:
		return
	case filter.NeedBody:
		if step.Hold > 0 {
			s.waker.arm(s.envoy)
		}
	case filter.Pending:
		s.waker.arm(s.envoy)
		if step.Limit > 0 && s.lastAction == filter.Continue {
			C.envoy_dynamic_module_callback_http_set_buffer_limit(s.envoy, C.uint64_t(step.Limit))
		}
	case filter.Continue:
		s.publishLabels()
		if s.forwarded = true; s.context != nil {
			s.context.held_response_bytes = 0
		}
		if !step.Watch {
			s.disableCallbacks(false)
		}
	case filter.Reply:
		s.publishLabels()
		if step.Response.Verbatim && s.lastAction != filter.Pending {
			s.deferResponse(step.Response)
		} else {
			s.sendResponse(step.Response)
		}
	}
	s.lastAction = step.Action
}

// disableCallbacks keeps Envoy's further request and response events out of Go.
func (s *stream) disableCallbacks(responded bool) {
	if s.context != nil {
		s.context.callbacks_disabled, s.context.responded = true, C.bool(responded)
	}
}

func (s *stream) areCallbacksDisabled() bool {
	return s.context == nil || bool(s.context.callbacks_disabled)
}

func (s *stream) editHeaders(step *filter.Step) {
	kind := C.int(C.REQUEST_HEADERS)
	if step.EditsTrailers {
		kind = C.RESPONSE_TRAILERS
	} else if s.responseStarted {
		kind = C.RESPONSE_HEADERS
	}
	for _, name := range step.Remove {
		C.envoy_dynamic_module_callback_http_set_header(s.envoy, kind, toText(name), C.text{})
	}
	for _, field := range step.Set {
		C.envoy_dynamic_module_callback_http_set_header(s.envoy, kind, toText(field.Name), toText(field.Value))
	}
}

// restoreRequestBody puts the drained body back into one of Envoy's buffers, when the request continues.
func (s *stream) restoreRequestBody(kind C.int) {
	if s.drainedBytes == 0 {
		return
	}
	s.exchange.TakeRequestBody(func(body []byte) {
		C.idemgate_reserve_buffer(s.envoy, C.uint64_t(len(body)))
		C.envoy_dynamic_module_callback_http_append_body(s.envoy, kind, bytesToText(body[:s.drainedBytes]))
	})
	s.drainedBytes = 0
}

// onLocalReply handles a response that Envoy or another filter generates.
func (s *stream) onLocalReply(details string) {
	if s.forwarded && !s.responseStarted {
		s.isLocalReply, s.details = true, strings.Clone(details)
		return
	}
	// What is held will never be sent: Envoy bypasses it, or resets the stream.
	s.disableCallbacks(!s.forwarded)
	s.exchange.Close()
}

// stopRecording lets the rest of the response pass.
func (s *stream) stopRecording() {
	s.lastAction = filter.Continue
	s.disableCallbacks(false)
	s.exchange.Close()
}

// abortAfterPanic handles a panic outside the exchange. A request that is still held is rejected.
func (s *stream) abortAfterPanic(cause any) {
	guard.Log(log, cause)
	defer guard.Recover(log, nil)
	if s.forwarded && s.drainedBytes == 0 {
		s.stopRecording()
		return
	}
	s.lastAction = filter.Reply
	if s.exchange != nil {
		s.exchange.Abort()
	}
	switch {
	case s.context == nil:
	case bool(s.context.responded):
		s.resetStream()
	default:
		s.sendResponse(filter.InternalErrorResponse(s.protocol))
	}
}

// endHeadersHook sets the status of a headers or trailers hook. It must be deferred.
func (s *stream) endHeadersHook(status *C.int) {
	if cause := recover(); cause != nil {
		s.abortAfterPanic(cause)
	}
	if *status = C.HEADERS_STOP; s.lastAction == filter.Continue {
		*status = C.HEADERS_CONTINUE
	}
}

// endBodyHook sets the status of a body hook. It must be deferred.
func (s *stream) endBodyHook(status *C.int) {
	if cause := recover(); cause != nil {
		s.abortAfterPanic(cause)
	}
	switch {
	case s.lastAction == filter.Continue:
		*status = C.BODY_CONTINUE
	case !s.responseStarted:
		*status = C.BODY_DROP
	case s.lastAction == filter.Pending:
		// The exchange no longer bounds what is held, so Envoy must stop reading.
		*status = C.BODY_WATERMARK
	default:
		*status = C.BODY_BUFFER
	}
}

// endResumeHook restarts the direction that was held, if the step lets it continue. It must be deferred.
func (s *stream) endResumeHook(previousAction filter.Action) {
	if cause := recover(); cause != nil {
		s.abortAfterPanic(cause)
	}
	switch {
	case previousAction == filter.Continue || s.lastAction != filter.Continue || s.context == nil:
	case s.responseStarted:
		C.envoy_dynamic_module_callback_http_filter_continue_encoding(s.envoy)
	default:
		C.envoy_dynamic_module_callback_http_filter_continue_decoding(s.envoy)
	}
}

func (s *stream) readAttribute(id C.int) string {
	return strings.Clone(viewString(C.idemgate_attribute(s.envoy, id)))
}
