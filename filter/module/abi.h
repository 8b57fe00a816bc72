// The part of Envoy's dynamic module ABI that idemgate uses, and what hooks.c shares with Go.
#pragma once

#include <stddef.h>
#include <stdint.h>

// Pointers that only Envoy may dereference are integers here, which keeps them from Go's collector.
typedef uintptr_t envoy_filter, envoy_scheduler, envoy_span;

typedef struct {
  const char *data;
  size_t size;
} text;

typedef struct {
  text name, value;
} field;

enum { HEADERS_CONTINUE, HEADERS_STOP };
enum { BODY_CONTINUE, BODY_BUFFER, BODY_WATERMARK, BODY_DROP };
enum { LOCAL_RESET };
enum { REQUEST_HEADERS, REQUEST_TRAILERS, RESPONSE_HEADERS, RESPONSE_TRAILERS };
enum { REQUEST_RECEIVED, REQUEST_BUFFERED, RESPONSE_RECEIVED, RESPONSE_BUFFERED };
enum { LEVEL_DEBUG = 1, LEVEL_INFO, LEVEL_WARN, LEVEL_ERROR };
enum { PEER_SUBJECT = 33, PEER_DNS_SAN = 35, PEER_URI_SAN = 37, UPSTREAM_ATTEMPTS = 53 };

// X(result, name, parameters) for each callback.
#define CALLBACKS(X)                                                                  \
  X(void, log, (int, text))                                                           \
  X(bool, log_enabled, (int))                                                         \
  X(bool, is_validation_mode, (void))                                                 \
  X(uint32_t, get_concurrency, (void))                                                \
  X(size_t, http_get_headers_size, (envoy_filter, int))                               \
  X(bool, http_get_headers, (envoy_filter, int, field *))                             \
  X(bool, http_set_header, (envoy_filter, int, text, text))                           \
  X(size_t, http_get_body_size, (envoy_filter, int))                                  \
  X(size_t, http_get_body_chunks_size, (envoy_filter, int))                           \
  X(bool, http_get_body_chunks, (envoy_filter, int, text *))                          \
  X(bool, http_append_body, (envoy_filter, int, text))                                \
  X(bool, http_drain_body, (envoy_filter, int, size_t))                               \
  X(bool, http_received_buffered_response_body, (envoy_filter))                       \
  X(bool, http_get_cluster_name, (envoy_filter, text *))                              \
  X(void, http_filter_reset_stream, (envoy_filter, int, text))                        \
  X(uint64_t, http_get_buffer_limit, (envoy_filter))                                  \
  X(void, http_set_buffer_limit, (envoy_filter, uint64_t))                            \
  X(void, http_send_response, (envoy_filter, uint32_t, field *, size_t, text, text))  \
  X(void, http_send_response_headers, (envoy_filter, field *, size_t, bool))          \
  X(void, http_send_response_data, (envoy_filter, text, bool))                        \
  X(void, http_send_response_trailers, (envoy_filter, field *, size_t))               \
  X(void, http_filter_continue_decoding, (envoy_filter))                              \
  X(void, http_filter_continue_encoding, (envoy_filter))                              \
  X(envoy_scheduler, http_filter_scheduler_new, (envoy_filter))                       \
  X(void, http_filter_scheduler_commit, (envoy_scheduler, uint64_t))                  \
  X(void, http_filter_scheduler_delete, (envoy_scheduler))                            \
  X(bool, http_filter_get_attribute_string, (envoy_filter, int, text *))              \
  X(bool, http_filter_get_attribute_int, (envoy_filter, int, uint64_t *))             \
  X(void, http_set_dynamic_metadata_string, (envoy_filter, text, text, text))         \
  X(envoy_span, http_get_active_span, (envoy_filter))                                 \
  X(void, http_span_set_tag, (envoy_span, text, text))                                \
  X(bool, http_span_get_trace_id, (envoy_span, text *))                               \
  X(bool, http_span_get_span_id, (envoy_span, text *))

#define ENVOY(name) envoy_dynamic_module_callback_##name

// All are weak, so that an Envoy that lacks one still reaches the error that names it.
#define DECLARE(result, name, parameters) __attribute__((weak)) result ENVOY(name) parameters;
CALLBACKS(DECLARE)

// stream_context is the C side of one stream. It keeps hooks that have nothing to do out of Go.
typedef struct {
  uintptr_t config;
  // stream is Go's handle, or 0 for a request that is not guarded.
  uint64_t stream;
  // callbacks_disabled is set once Go needs none of Envoy's request or response events.
  bool callbacks_disabled;
  // responded is set once the request has a local response, so that no more of it may pass.
  bool responded;
  // high_watermarks counts the buffers between the filter and the client that are full.
  unsigned high_watermarks;
  // streaming is set while Go has more of a local response to send from a scheduled event.
  bool streaming;
  // held_response_bytes is how much of Envoy's response buffer Go has already seen.
  size_t held_response_bytes;
} stream_context;

// packed is a list of fields in one block of Go's memory, which may hold no pointers: each
// name and value follows its size, a uint32_t.
typedef struct {
  text bytes;
  size_t count;
} packed;

void idemgate_send_error(envoy_filter filter, uint32_t status, packed headers, text body, text details);
void idemgate_send_headers(envoy_filter filter, packed headers, bool end);
void idemgate_send_trailers(envoy_filter filter, packed trailers);

// idemgate_reserve_buffer raises Envoy's buffer limit above size. The exchange bounds what is held.
void idemgate_reserve_buffer(envoy_filter filter, uint64_t size);

// These return a size of 0 for a value that is absent.
text idemgate_cluster_name(envoy_filter filter);
text idemgate_attribute(envoy_filter filter, int id);
text idemgate_trace_id(envoy_span span);
text idemgate_span_id(envoy_span span);
