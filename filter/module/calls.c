// The calls to Envoy whose arguments Go cannot build.
#include <string.h>

#include "abi.h"
#include "buffer.h"

static text unpack_text(const char **rest) {
  uint32_t size;
  memcpy(&size, *rest, sizeof size);
  text value = {*rest + sizeof size, size};
  *rest = value.data + size;
  return value;
}

static field *unpack_fields(packed list, field *fields) {
  const char *rest = list.bytes.data;
  for (size_t i = 0; i < list.count; i++) {
    fields[i].name = unpack_text(&rest);
    fields[i].value = unpack_text(&rest);
  }
  return fields;
}

void idemgate_send_error(envoy_filter filter, uint32_t status, packed headers, text body, text details) {
  SCOPED_ARRAY(field, fields, headers.count);
  ENVOY(http_send_response)(filter, status, unpack_fields(headers, fields), headers.count, body, details);
}

void idemgate_send_headers(envoy_filter filter, packed headers, bool end) {
  SCOPED_ARRAY(field, fields, headers.count);
  ENVOY(http_send_response_headers)(filter, unpack_fields(headers, fields), headers.count, end);
}

void idemgate_send_trailers(envoy_filter filter, packed trailers) {
  SCOPED_ARRAY(field, fields, trailers.count);
  ENVOY(http_send_response_trailers)(filter, unpack_fields(trailers, fields), trailers.count);
}

void idemgate_reserve_buffer(envoy_filter filter, uint64_t size) {
  uint64_t limit = ENVOY(http_get_buffer_limit)(filter);
  if (limit != 0 && size >= limit) ENVOY(http_set_buffer_limit)(filter, 2 * size);
}

text idemgate_cluster_name(envoy_filter filter) {
  text name;
  return ENVOY(http_get_cluster_name)(filter, &name) ? name : (text){0};
}

text idemgate_attribute(envoy_filter filter, int id) {
  text value;
  return ENVOY(http_filter_get_attribute_string)(filter, id, &value) ? value : (text){0};
}

text idemgate_trace_id(envoy_span span) {
  text id;
  return ENVOY(http_span_get_trace_id)(span, &id) ? id : (text){0};
}

text idemgate_span_id(envoy_span span) {
  text id;
  return ENVOY(http_span_get_span_id)(span, &id) ? id : (text){0};
}
