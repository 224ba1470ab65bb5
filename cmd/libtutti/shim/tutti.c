/* libtutti.so: the functions of tutti.h. */
#include "status.h"

EXPORT const char *tutti_last_error(void) { return this_caller.error; }
EXPORT int tutti_last_peer(void) { return this_caller.peer - 1; }

EXPORT tutti_status tutti_new_id(tutti_id *id) {
  REQUIRE(id);
  return make_id(id, NULL) == 0 ? TUTTI_OK : TUTTI_ERROR_SYSTEM;
}

EXPORT tutti_status tutti_join(tutti_comm **comm, const tutti_options *options) {
  REQUIRE(comm);
  *comm = NULL;
  return CORE(core_join, (uintptr_t *)comm, (tutti_options *)options);
}

EXPORT tutti_status tutti_split(tutti_comm *comm, int color, int key, tutti_comm **child) {
  REQUIRE(child);
  *child = NULL;
  return CORE(core_split, (uintptr_t)comm, color, key, (uintptr_t *)child);
}

EXPORT tutti_status tutti_rank(tutti_comm *comm, int *rank) {
  REQUIRE(rank);
  return CORE(core_place, (uintptr_t)comm, rank, NULL);
}

EXPORT tutti_status tutti_size(tutti_comm *comm, int *size) {
  REQUIRE(size);
  return CORE(core_place, (uintptr_t)comm, NULL, size);
}

EXPORT tutti_status tutti_check(tutti_comm *comm) { return CORE(core_check, (uintptr_t)comm); }
EXPORT tutti_status tutti_close(tutti_comm *comm) { return comm ? CORE(core_close, (uintptr_t)comm) : TUTTI_OK; }
EXPORT tutti_status tutti_abort(tutti_comm *comm) { return comm ? CORE(core_abort, (uintptr_t)comm) : TUTTI_OK; }
EXPORT tutti_status tutti_report_failure(void) { return CORE(core_report_failure); }

EXPORT tutti_status tutti_dump(tutti_comm *comm, const char *path) {
  REQUIRE(path);
  return CORE(core_dump, (uintptr_t)comm, (char *)path);
}

/* A count from a negative number would take the process down. */
#define REQUIRE_CALLS()                                                                                   \
  if (count > 1 << 20) return (tutti_status)fail(TUTTI_ERROR_ARGUMENT, "tutti: %s: %zu calls are more than the limit of 1048576", \
                                                 __func__, count);                                        \
  if (count > 0) REQUIRE(calls)

EXPORT tutti_status tutti_run(tutti_comm *comm, const tutti_call *calls, size_t count) {
  REQUIRE_CALLS();
  return CORE(core_run, (uintptr_t)comm, (tutti_call *)calls, count);
}

EXPORT tutti_status tutti_refuse(tutti_comm *comm, tutti_operation operation, const char *reason) {
  REQUIRE(reason);
  return CORE(core_refuse, (uintptr_t)comm, operation, (char *)reason);
}

EXPORT tutti_status tutti_start(tutti_comm *comm, const tutti_call *calls, size_t count, tutti_request **request) {
  REQUIRE(request);
  *request = NULL;
  REQUIRE_CALLS();
  return CORE(core_start, (uintptr_t)comm, (tutti_call *)calls, count, (uintptr_t *)request);
}

EXPORT tutti_status tutti_wait(tutti_request *request, int64_t timeout_ms) {
  return CORE(core_wait, (uintptr_t)request, timeout_ms);
}

EXPORT tutti_status tutti_sync(tutti_comm *comm, void *stream) { return CORE(core_sync, (uintptr_t)comm, (uintptr_t)stream); }
