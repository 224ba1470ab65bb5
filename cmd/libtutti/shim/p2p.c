/* libtutti.so: the functions of tutti_p2p.h. */
#include "../core_p2p.h"
#include "status.h"

/* A result is empty after any failure, so that the caller may free it regardless. */
#define RESULT(pointer) \
  REQUIRE(pointer);     \
  *pointer = (__typeof__(*pointer)){0}

EXPORT tutti_status tutti_p2p_open(const tutti_p2p_options *options, tutti_p2p_endpoint **endpoint, tutti_p2p_bytes *metadata) {
  tutti_p2p_options defaults = {0};
  RESULT(endpoint);
  RESULT(metadata);
  return CORE(core_p2p_open, options ? (tutti_p2p_options *)options : &defaults, (uintptr_t *)endpoint, metadata);
}

EXPORT tutti_status tutti_p2p_connect(tutti_p2p_endpoint *endpoint, const tutti_p2p_bytes *metadata, int64_t timeout_ms,
                                      tutti_p2p_connection **connection) {
  RESULT(connection);
  REQUIRE(metadata);
  return CORE(core_p2p_connect, (uintptr_t)endpoint, (tutti_p2p_bytes *)metadata, timeout_ms, (uintptr_t *)connection);
}

EXPORT tutti_status tutti_p2p_accept(tutti_p2p_endpoint *endpoint, int64_t timeout_ms, tutti_p2p_connection **connection) {
  RESULT(connection);
  return CORE(core_p2p_accept, (uintptr_t)endpoint, timeout_ms, (uintptr_t *)connection);
}

EXPORT tutti_status tutti_p2p_notification(tutti_p2p_endpoint *endpoint, int64_t timeout_ms, tutti_p2p_connection **from,
                                           tutti_p2p_bytes *message) {
  RESULT(from);
  RESULT(message);
  return CORE(core_p2p_notification, (uintptr_t)endpoint, timeout_ms, (uintptr_t *)from, message);
}

EXPORT tutti_status tutti_p2p_register(tutti_p2p_endpoint *endpoint, const tutti_buffer *buffer, tutti_p2p_region **region) {
  RESULT(region);
  REQUIRE(buffer);
  return CORE(core_p2p_register, (uintptr_t)endpoint, (tutti_buffer *)buffer, (uintptr_t *)region);
}

EXPORT tutti_status tutti_p2p_alloc_host(tutti_p2p_endpoint *endpoint, int64_t nbytes, tutti_p2p_region **region, void **data) {
  RESULT(region);
  RESULT(data);
  return CORE(core_p2p_alloc_host, (uintptr_t)endpoint, nbytes, (uintptr_t *)region, (uintptr_t *)data);
}

EXPORT tutti_status tutti_p2p_advertise(tutti_p2p_region *region, int64_t offset, int64_t nbytes, int writable, tutti_p2p_bytes *token) {
  RESULT(token);
  return CORE(core_p2p_advertise, (uintptr_t)region, offset, nbytes, writable, token);
}

EXPORT tutti_status tutti_p2p_revoke(tutti_p2p_endpoint *endpoint, const tutti_p2p_bytes *token, int64_t timeout_ms) {
  REQUIRE(token);
  return CORE(core_p2p_revoke, (uintptr_t)endpoint, (tutti_p2p_bytes *)token, timeout_ms);
}

EXPORT tutti_status tutti_p2p_prepare(tutti_p2p_connection *connection, const tutti_p2p_side *local, const tutti_p2p_side *remote,
                                      int64_t timeout_ms, tutti_p2p_prepared **prepared) {
  RESULT(prepared);
  REQUIRE(local);
  REQUIRE(remote);
  return CORE(core_p2p_prepare, (uintptr_t)connection, (tutti_p2p_side *)local, (tutti_p2p_side *)remote, timeout_ms,
              (uintptr_t *)prepared);
}

EXPORT tutti_status tutti_p2p_start(void *on, const tutti_p2p_call *call, tutti_p2p_transfer **transfer) {
  RESULT(transfer);
  REQUIRE(call);
  return CORE(core_p2p_start, (uintptr_t)on, (tutti_p2p_call *)call, (uintptr_t *)transfer);
}

EXPORT tutti_status tutti_p2p_wait(void *object, int64_t timeout_ms, int64_t *nbytes) {
  int64_t unwanted;
  return CORE(core_p2p_wait, (uintptr_t)object, timeout_ms, nbytes ? nbytes : &unwanted);
}

EXPORT tutti_status tutti_p2p_describe(void *object, const tutti_p2p_bytes *token, tutti_p2p_bytes *json) {
  RESULT(json);
  return CORE(core_p2p_describe, (uintptr_t)object, (tutti_p2p_bytes *)token, json);
}

EXPORT tutti_status tutti_p2p_close(void *object, int64_t timeout_ms) { return CORE(core_p2p_close, (uintptr_t)object, timeout_ms); }
EXPORT tutti_status tutti_p2p_free(void *object) { return object ? CORE(core_p2p_free, (uintptr_t)object) : TUTTI_OK; }
