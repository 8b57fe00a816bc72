package module

// #include "abi.h"
import "C"

import (
	"math"
	"strconv"
	"sync"
	"unsafe"

	"github.com/idemgate/idemgate/filter"
	"github.com/idemgate/idemgate/internal/guard"
)

// unusedStreams keeps a request that is not guarded from allocating.
var unusedStreams = sync.Pool{New: func() any { return new(stream) }}

//export idemgateRequestHeaders
func idemgateRequestHeaders(envoy C.envoy_filter, context *C.stream_context, worker C.uint, first *C.field, count C.size_t, end C.bool) (status C.int) {
	s := unusedStreams.Get().(*stream)
	*s = stream{envoy: envoy, context: context}
	defer func() {
		if s.exchange == nil {
			unusedStreams.Put(s)
		}
	}()
	defer s.endHeadersHook(&status)
	fields := unsafe.Slice(first, count)
	head := filter.RequestHead{
		Method: findPseudoHeader(fields, ":method"), Authority: findPseudoHeader(fields, ":authority"), Target: findPseudoHeader(fields, ":path"),
	}
	gate := lookupInstance(context.config).Gate
	route := gate.Match(head.Method, head.Authority, head.Target)
	if route == nil {
		return
	}
	// Without a cluster, the router responds by itself: with a redirect, a direct response or an error.
	if head.Cluster = viewString(C.idemgate_cluster_name(envoy)); head.Cluster == "" {
		return
	}
	s.exchange = gate.Open(route, &s.waker)
	context.stream, context.callbacks_disabled = C.uint64_t(registerStream(uint(worker), s)), false
	head.Headers = copyFields(fields, &head.Method, &head.Authority, &head.Target, &head.Cluster)
	s.protocol = filter.DetectProtocol(head.Headers)
	if s.exchange.NeedsPeer() {
		head.Peer = filter.PeerIdentity(s.readAttribute(C.PEER_URI_SAN), s.readAttribute(C.PEER_DNS_SAN), s.readAttribute(C.PEER_SUBJECT))
	}
	head.Parent, head.BufferLimit = s.readParent(), int(min(C.envoy_dynamic_module_callback_http_get_buffer_limit(envoy), math.MaxInt32))
	s.perform(s.exchange.RequestHeaders(head, bool(end)))
	return
}

// idemgateRequestBody removes a held body from Envoy. Filters share one buffer, so an earlier one
// that pauses and resumes would pass those bytes again, and could change them after they were fingerprinted.
//
//export idemgateRequestBody
func idemgateRequestBody(id C.uint64_t, first *C.text, count C.size_t, end C.bool) (status C.int) {
	s := handle(id).stream()
	defer s.endBodyHook(&status)
	chunks, size := unsafe.Slice(first, count), 0
	for _, chunk := range chunks {
		size += int(chunk.size)
	}
	s.passChunks((*filter.Exchange).RequestBody, chunks, 0, bool(end))
	switch {
	case !s.forwarded && !s.areCallbacksDisabled():
		C.envoy_dynamic_module_callback_http_drain_body(s.envoy, C.REQUEST_RECEIVED, C.size_t(size))
		s.drainedBytes += size
	case s.forwarded && s.drainedBytes > 0:
		// The drained bytes belong before those that have just arrived.
		received := make([]byte, 0, size)
		for _, chunk := range chunks {
			received = append(received, viewBytes(chunk)...)
		}
		C.envoy_dynamic_module_callback_http_drain_body(s.envoy, C.REQUEST_RECEIVED, C.size_t(size))
		s.restoreRequestBody(C.REQUEST_RECEIVED)
		C.envoy_dynamic_module_callback_http_append_body(s.envoy, C.REQUEST_RECEIVED, bytesToText(received))
	}
	return
}

//export idemgateResponseHeaders
func idemgateResponseHeaders(id C.uint64_t, first *C.field, count C.size_t, attempts C.int, end C.bool) (status C.int) {
	s := handle(id).stream()
	defer s.endHeadersHook(&status)
	s.responseStarted = true
	fields := unsafe.Slice(first, count)
	head := filter.ResponseHead{Headers: copyFields(fields), Local: s.isLocalReply, Details: s.details, Attempts: int(attempts)}
	var err error
	if head.Status, err = strconv.Atoi(findPseudoHeader(fields, ":status")); err != nil {
		// Another filter has made the response invalid, and Envoy will replace it.
		s.stopRecording()
		return
	}
	s.perform(s.exchange.ResponseHeaders(head, bool(end)))
	return
}

//export idemgateResponseBody
func idemgateResponseBody(id C.uint64_t, first *C.text, count, skipBytes C.size_t, end C.bool) (status C.int) {
	s := handle(id).stream()
	defer s.endBodyHook(&status)
	s.passChunks((*filter.Exchange).ResponseBody, unsafe.Slice(first, count), int(skipBytes), bool(end))
	return
}

// passChunks passes all but the first skipBytes to the exchange.
func (s *stream) passChunks(event func(*filter.Exchange, []byte, bool) filter.Step, chunks []C.text, skipBytes int, end bool) {
	if len(chunks) == 0 {
		s.perform(event(s.exchange, nil, end))
	}
	for i, chunk := range chunks {
		data := viewBytes(chunk)
		skipped := min(skipBytes, len(data))
		skipBytes -= skipped
		if s.perform(event(s.exchange, data[skipped:], end && i == len(chunks)-1)); s.areCallbacksDisabled() {
			return
		}
	}
}

//export idemgateTrailers
func idemgateTrailers(id C.uint64_t, isResponse C.bool, first *C.field, count C.size_t) (status C.int) {
	s := handle(id).stream()
	defer s.endHeadersHook(&status)
	trailers := copyFields(unsafe.Slice(first, count))
	if isResponse {
		s.perform(s.exchange.ResponseTrailers(trailers))
	} else if s.perform(s.exchange.RequestTrailers(trailers)); s.forwarded {
		s.restoreRequestBody(C.REQUEST_BUFFERED)
	}
	return
}

//export idemgateResume
func idemgateResume(id C.uint64_t) {
	s := handle(id).stream()
	defer s.endResumeHook(s.lastAction)
	if s.context.streaming {
		s.continueResponse()
	} else if s.perform(s.exchange.Resume()); s.forwarded {
		s.restoreRequestBody(C.REQUEST_BUFFERED)
	}
}

// idemgateDrained only schedules the stream, since Envoy calls it in the middle of a write.
//
//export idemgateDrained
func idemgateDrained(id C.uint64_t) {
	defer guard.Recover(log, nil)
	handle(id).stream().waker.Wake()
}

//export idemgateLocalReply
func idemgateLocalReply(id C.uint64_t, details C.text) {
	defer guard.Recover(log, nil)
	handle(id).stream().onLocalReply(viewString(details))
}

// idemgateComplete is the last event. Unless attached, Envoy accepts no more calls for the stream.
//
//export idemgateComplete
func idemgateComplete(id C.uint64_t, attached C.bool) {
	defer guard.Recover(log, nil)
	s := handle(id).unregister()
	s.context = nil
	s.waker.disarm()
	labels := s.exchange.Close()
	if attached {
		s.setMetadata(labels)
	}
}
