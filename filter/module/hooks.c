// The functions that Envoy calls. Each gathers its event, and enters Go at most once.
//
// Go may reply or resume, after which Envoy may have freed the filter and its context.
#include <stdatomic.h>
#include <stdio.h>

#include "_cgo_export.h"
#include "buffer.h"

#define HOOK(name) envoy_dynamic_module_on_##name

// Never called: they identify Envoy's version. The first came with 1.39, the second with 1.40.
__attribute__((weak)) void ENVOY(http_filter_config_increment_counter)(void);
__attribute__((weak)) void ENVOY(log_v2)(void);

static const char *find_missing_symbol(void) {
#define CHECK_SYMBOL(result, name, parameters) \
  if (ENVOY(name) == nullptr) return "envoy_dynamic_module_callback_" #name;
  CHECK_SYMBOL(void, http_filter_config_increment_counter, (void))
  CALLBACKS(CHECK_SYMBOL)
  return nullptr;
}

const char *HOOK(program_init)(void) {
  const char *missing = find_missing_symbol();
  if (missing == nullptr) return ENVOY(log_v2) != nullptr ? "v0.2.0" : "v0.1.0";
  fprintf(stderr,
          "idemgate: this Envoy lacks the symbol %s; the module needs Envoy 1.39 or later, and is tested on 1.39 and 1.40; "
          "with another Envoy, run \"idemgate serve\" as an ext_proc server\n",
          missing);
  return nullptr;
}

uintptr_t HOOK(http_filter_config_new)(void *envoy_config, text name, text config) { return idemgateConfigure(name, config); }

void HOOK(http_filter_config_destroy)(uintptr_t config) { idemgateDestroyConfig(config); }

stream_context *HOOK(http_filter_new)(uintptr_t config, envoy_filter filter) {
  stream_context *context = allocate_zeroed(1, sizeof *context);
  context->config = config;
  context->callbacks_disabled = true;
  return context;
}

// get_worker_number numbers the calling thread from 1.
static unsigned get_worker_number(void) {
  static atomic_uint workers;
  static _Thread_local unsigned number;
  if (number == 0) number = ++workers;
  return number;
}

// FIELDS declares fields and count.
#define FIELDS(filter, kind)                                 \
  size_t count = ENVOY(http_get_headers_size)(filter, kind); \
  SCOPED_ARRAY(field, fields, count);                                \
  if (!ENVOY(http_get_headers)(filter, kind, fields)) count = 0

int HOOK(http_filter_request_headers)(envoy_filter filter, stream_context *context, bool end) {
  FIELDS(filter, REQUEST_HEADERS);
  return idemgateRequestHeaders(filter, context, get_worker_number(), fields, count, end);
}

int HOOK(http_filter_response_headers)(envoy_filter filter, stream_context *context, bool end) {
  if (context->callbacks_disabled) return HEADERS_CONTINUE;
  uint64_t attempts;
  bool known = ENVOY(http_filter_get_attribute_int)(filter, UPSTREAM_ATTEMPTS, &attempts);
  FIELDS(filter, RESPONSE_HEADERS);
  return idemgateResponseHeaders(context->stream, fields, count, known ? (int)attempts : -1, end);
}

// CHUNKS declares chunks and count.
#define CHUNKS(filter, kind)                                     \
  size_t count = ENVOY(http_get_body_chunks_size)(filter, kind); \
  SCOPED_ARRAY(text, chunks, count);                             \
  if (count > 0 && !ENVOY(http_get_body_chunks)(filter, kind, chunks)) count = 0

int HOOK(http_filter_request_body)(envoy_filter filter, stream_context *context, bool end) {
  if (context->callbacks_disabled) return context->responded ? BODY_DROP : BODY_CONTINUE;
  CHUNKS(filter, REQUEST_RECEIVED);
  return idemgateRequestBody(context->stream, chunks, count, end);
}

int HOOK(http_filter_response_body)(envoy_filter filter, stream_context *context, bool end) {
  if (context->callbacks_disabled) return BODY_CONTINUE;
  CHUNKS(filter, RESPONSE_RECEIVED);
  size_t size = ENVOY(http_get_body_size)(filter, RESPONSE_RECEIVED);
  // Filters share one buffer. One that resumes passes all of it, including what this filter put there.
  size_t seen = context->held_response_bytes > 0 && ENVOY(http_received_buffered_response_body)(filter) ? context->held_response_bytes : 0;
  size_t held = context->held_response_bytes + (size > seen ? size - seen : 0);
  int status = idemgateResponseBody(context->stream, chunks, count, seen, end);
  context->held_response_bytes = status == BODY_CONTINUE ? 0 : held;
  if (status == BODY_BUFFER) idemgate_reserve_buffer(filter, size + ENVOY(http_get_body_size)(filter, RESPONSE_BUFFERED));
  return status;
}

static int handle_trailers(envoy_filter filter, stream_context *context, bool response) {
  if (context->callbacks_disabled) return context->responded && !response ? HEADERS_STOP : HEADERS_CONTINUE;
  FIELDS(filter, response ? RESPONSE_TRAILERS : REQUEST_TRAILERS);
  return idemgateTrailers(context->stream, response, fields, count);
}

int HOOK(http_filter_request_trailers)(envoy_filter filter, stream_context *context) { return handle_trailers(filter, context, false); }

int HOOK(http_filter_response_trailers)(envoy_filter filter, stream_context *context) { return handle_trailers(filter, context, true); }

int HOOK(http_filter_local_reply)(envoy_filter filter, stream_context *context, uint32_t status, text details, bool reset_imminent) {
  // Envoy's reply replaces or resets a local response that is not complete.
  context->streaming = false;
  if (!context->callbacks_disabled) idemgateLocalReply(context->stream, details);
  return HEADERS_CONTINUE;
}

void HOOK(http_filter_scheduled)(envoy_filter filter, stream_context *context, uint64_t event) {
  if (!context->callbacks_disabled || context->streaming) idemgateResume(context->stream);
}

static void complete_stream(stream_context *context, bool attached) {
  uint64_t stream = context->stream;
  context->stream = 0;
  context->streaming = false;
  context->callbacks_disabled = true;
  if (stream != 0) idemgateComplete(stream, attached);
}

void HOOK(http_filter_stream_complete)(envoy_filter filter, stream_context *context) { complete_stream(context, true); }

void HOOK(http_filter_destroy)(stream_context *context) {
  complete_stream(context, false);
  free(context);
}

void HOOK(http_filter_downstream_above_write_buffer_high_watermark)(envoy_filter filter, stream_context *context) { context->high_watermarks++; }

void HOOK(http_filter_downstream_below_write_buffer_low_watermark)(envoy_filter filter, stream_context *context) {
  if (context->high_watermarks > 0 && --context->high_watermarks == 0 && context->streaming) idemgateDrained(context->stream);
}

// Envoy rejects a module that lacks these. The filter makes no callouts.
void HOOK(http_filter_http_callout_done)(void) {}
void HOOK(http_filter_http_stream_headers)(void) {}
void HOOK(http_filter_http_stream_data)(void) {}
void HOOK(http_filter_http_stream_trailers)(void) {}
void HOOK(http_filter_http_stream_complete)(void) {}
void HOOK(http_filter_http_stream_reset)(void) {}
