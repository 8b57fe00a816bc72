// SCOPED_ARRAY(type, name, count) declares an array that lasts until the end of its block. Only a
// small one is on the stack, since a peer decides its size.
#pragma once

#include <stdlib.h>

constexpr size_t MAX_STACK_ELEMENTS = 64;

// Envoy's own allocations also abort when memory runs out.
static inline void *allocate_zeroed(size_t count, size_t size) {
  void *memory = calloc(count, size);
  if (memory == nullptr) abort();
  return memory;
}

static inline void free_scoped_array(void **memory) { free(*memory); }

#define SCOPED_ARRAY(type, name, count)                                              \
  type name##_stack[MAX_STACK_ELEMENTS];                                             \
  [[gnu::cleanup(free_scoped_array)]] void *name##_heap =                            \
      (count) > MAX_STACK_ELEMENTS ? allocate_zeroed(count, sizeof(type)) : nullptr; \
  type *name = name##_heap ? name##_heap : name##_stack
