/* libtutti.so: the functions of tutti_ep.h. */
#include "../core_ep.h"
#include "status.h"

EXPORT tutti_status tutti_ep_get_shapes(const tutti_ep_config *config, int ranks, tutti_ep_shapes *shapes) {
  REQUIRE(config);
  REQUIRE(shapes);
  return CORE(core_ep_shapes, (tutti_ep_config *)config, ranks, shapes);
}

EXPORT tutti_status tutti_ep_create(tutti_comm *comm, const tutti_ep_config *config, int device, tutti_ep_group **group) {
  REQUIRE(group);
  *group = NULL;
  REQUIRE(config);
  return CORE(core_ep_create, (uintptr_t)comm, (tutti_ep_config *)config, device, (uintptr_t *)group);
}

EXPORT tutti_status tutti_ep_close(tutti_ep_group *group) { return group ? CORE(core_ep_close, (uintptr_t)group, 0) : TUTTI_OK; }
EXPORT tutti_status tutti_ep_abort(tutti_ep_group *group) { return group ? CORE(core_ep_close, (uintptr_t)group, 1) : TUTTI_OK; }
EXPORT tutti_status tutti_ep_check(tutti_ep_group *group) { return CORE(core_ep_check, (uintptr_t)group); }

EXPORT tutti_status tutti_ep_last_fault(tutti_ep_group *group, tutti_ep_fault *fault) {
  REQUIRE(fault);
  return CORE(core_ep_last_fault, (uintptr_t)group, fault);
}

EXPORT tutti_status tutti_ep_load(tutti_ep_group *group, int64_t *tokens, size_t count) {
  REQUIRE(tokens);
  return CORE(core_ep_load, (uintptr_t)group, tokens, count);
}

EXPORT tutti_status tutti_ep_masked(tutti_ep_group *group, uint8_t *masked, size_t count) {
  REQUIRE(masked);
  return CORE(core_ep_masked, (uintptr_t)group, masked, count);
}

EXPORT tutti_status tutti_ep_run(tutti_ep_group *group, const tutti_ep_call *call) {
  REQUIRE(call);
  return CORE(core_ep_run, (uintptr_t)group, (tutti_ep_call *)call);
}

EXPORT tutti_status tutti_ep_refuse(tutti_ep_group *group, const char *reason) {
  REQUIRE(reason);
  return CORE(core_ep_refuse, (uintptr_t)group, (char *)reason);
}
