/* libtutti.so: the functions of tutti_window.h. */
#include "../core_window.h"
#include "status.h"

#define RESULT(pointer) \
  REQUIRE(pointer);     \
  *pointer = NULL

EXPORT tutti_status tutti_window_create(tutti_comm *comm, int device, tutti_type type, int64_t count, tutti_window **window,
                                        tutti_buffer *memory) {
  RESULT(window);
  REQUIRE(memory);
  return CORE(core_window_create, (uintptr_t)comm, device, type, count, (uintptr_t *)window, memory);
}

EXPORT tutti_status tutti_window_put(tutti_window *window, int peer, int64_t offset, const tutti_buffer *src, void *stream) {
  REQUIRE(src);
  return CORE(core_window_put, (uintptr_t)window, peer, offset, (tutti_buffer *)src, (uintptr_t)stream);
}

EXPORT tutti_status tutti_window_get(tutti_window *window, const tutti_buffer *dst, int peer, int64_t offset, void *stream) {
  REQUIRE(dst);
  return CORE(core_window_get, (uintptr_t)window, peer, offset, (tutti_buffer *)dst, (uintptr_t)stream);
}

EXPORT tutti_status tutti_window_signal(tutti_window *window, int peer, void *stream) {
  return CORE(core_window_signal, (uintptr_t)window, peer, (uintptr_t)stream);
}

EXPORT tutti_status tutti_window_wait(tutti_window *window, int peer, void *stream) {
  return CORE(core_window_wait, (uintptr_t)window, peer, (uintptr_t)stream);
}

EXPORT tutti_status tutti_window_close(tutti_window *window) { return window ? CORE(core_window_close, (uintptr_t)window) : TUTTI_OK; }

EXPORT tutti_status tutti_pool_create(tutti_comm *comm, int device, int64_t limit_bytes, tutti_pool **pool) {
  RESULT(pool);
  return CORE(core_pool_create, (uintptr_t)comm, device, limit_bytes, (uintptr_t *)pool);
}

EXPORT tutti_status tutti_pool_close(tutti_pool *pool) { return pool ? CORE(core_pool_close, (uintptr_t)pool) : TUTTI_OK; }

EXPORT tutti_status tutti_pool_get_stats(tutti_pool *pool, tutti_pool_stats *stats) {
  REQUIRE(stats);
  return CORE(core_pool_stats, (uintptr_t)pool, stats);
}

EXPORT tutti_status tutti_scope_begin(tutti_pool *pool, void *stream, const char *origin, tutti_scope **scope) {
  RESULT(scope);
  return CORE(core_scope_begin, (uintptr_t)pool, (uintptr_t)stream, (char *)origin, (uintptr_t *)scope);
}

EXPORT tutti_status tutti_scope_nest(tutti_scope *parent, const char *origin, tutti_scope **scope) {
  RESULT(scope);
  return CORE(core_scope_nest, (uintptr_t)parent, (char *)origin, (uintptr_t *)scope);
}

EXPORT tutti_status tutti_scope_end(tutti_scope *scope, int failed) { return CORE(core_scope_end, (uintptr_t)scope, failed); }

EXPORT tutti_status tutti_scope_take(tutti_scope *scope, tutti_type type, int64_t count, const char *origin, tutti_lease *lease) {
  REQUIRE(lease);
  return CORE(core_scope_take, (uintptr_t)scope, type, count, (char *)origin, lease);
}

EXPORT tutti_status tutti_scope_adopt(tutti_scope *scope, const tutti_lease *lease) {
  REQUIRE(lease);
  return CORE(core_scope_adopt, (uintptr_t)scope, (tutti_lease *)lease);
}

EXPORT tutti_status tutti_scope_escape(tutti_scope *scope, const tutti_lease *lease) {
  REQUIRE(lease);
  return CORE(core_scope_escape, (uintptr_t)scope, (tutti_lease *)lease);
}

EXPORT tutti_status tutti_lease_release(const tutti_lease *lease) {
  REQUIRE(lease);
  return CORE(core_lease_release, (tutti_lease *)lease);
}

EXPORT tutti_status tutti_lease_pin(const tutti_lease *lease, tutti_pin **pin) {
  RESULT(pin);
  REQUIRE(lease);
  return CORE(core_lease_pin, (tutti_lease *)lease, (uintptr_t *)pin);
}

EXPORT tutti_status tutti_pin_drop(tutti_pin *pin) { return pin ? CORE(core_pin_drop, (uintptr_t)pin) : TUTTI_OK; }

EXPORT tutti_status tutti_claim_begin(tutti_pool *pool, tutti_claim **claim) {
  RESULT(claim);
  return CORE(core_claim_begin, (uintptr_t)pool, (uintptr_t *)claim);
}

EXPORT tutti_status tutti_claim_seal(tutti_claim *claim) { return CORE(core_claim_seal, (uintptr_t)claim); }

EXPORT tutti_status tutti_claim_close(tutti_claim *claim, void *stream) {
  return claim ? CORE(core_claim_close, (uintptr_t)claim, (uintptr_t)stream) : TUTTI_OK;
}
