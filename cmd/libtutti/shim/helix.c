/* libtutti.so: the functions of tutti_helix.h. The core looks at the arguments of collectives itself, since it
 * must tell the other ranks of a NULL. */
#include "../core_helix.h"
#include "status.h"

EXPORT tutti_status tutti_helix_create(tutti_comm *comm, const tutti_helix_config *config, int device, tutti_helix_group **group) {
  REQUIRE(group);
  *group = NULL;
  REQUIRE(config);
  return CORE(core_helix_create, (uintptr_t)comm, (tutti_helix_config *)config, device, (uintptr_t *)group);
}

EXPORT tutti_status tutti_helix_close(tutti_helix_group *group) { return group ? CORE(core_helix_close, (uintptr_t)group) : TUTTI_OK; }
EXPORT tutti_status tutti_helix_check(tutti_helix_group *group) { return CORE(core_helix_check, (uintptr_t)group); }

EXPORT tutti_status tutti_helix_get_medium(tutti_helix_group *group, tutti_helix_medium *medium) {
  REQUIRE(medium);
  return CORE(core_helix_medium, (uintptr_t)group, medium);
}

EXPORT tutti_status tutti_helix_held(tutti_helix_group *group, int64_t length, int64_t *tokens, int64_t *pages) {
  REQUIRE(tokens);
  REQUIRE(pages);
  return CORE(core_helix_held, (uintptr_t)group, length, tokens, pages);
}

EXPORT tutti_status tutti_helix_locate(tutti_helix_group *group, int64_t position, int64_t *rank, int64_t *entry, int64_t *token) {
  REQUIRE(rank);
  REQUIRE(entry);
  REQUIRE(token);
  return CORE(core_helix_locate, (uintptr_t)group, position, rank, entry, token);
}

EXPORT tutti_status tutti_helix_append(tutti_helix_group *group, const tutti_helix_cache *cache, const tutti_buffer *keys,
                                       const tutti_buffer *values, void *stream) {
  return CORE(core_helix_append, (uintptr_t)group, (tutti_helix_cache *)cache, (tutti_buffer *)keys, (tutti_buffer *)values, (uintptr_t)stream);
}

EXPORT tutti_status tutti_helix_attend(tutti_helix_group *group, const tutti_helix_result *dst, const tutti_helix_cache *cache,
                                       const tutti_buffer *queries, void *stream) {
  return CORE(core_helix_attend, (uintptr_t)group, (tutti_helix_result *)dst, (tutti_helix_cache *)cache, (tutti_buffer *)queries,
              (uintptr_t)stream);
}

EXPORT tutti_status tutti_helix_merge(tutti_helix_group *group, const tutti_helix_result *dst, const tutti_helix_partial *partial,
                                      void *stream) {
  return CORE(core_helix_merge, (uintptr_t)group, (tutti_helix_result *)dst, (tutti_helix_partial *)partial, (uintptr_t)stream);
}

EXPORT tutti_status tutti_helix_merge_local(const tutti_helix_result *dst, const tutti_helix_partial *parts, int64_t count, void *stream) {
  return CORE(core_helix_merge_local, (tutti_helix_result *)dst, (tutti_helix_partial *)parts, count, (uintptr_t)stream);
}

EXPORT tutti_status tutti_helix_refuse(tutti_helix_group *group, const char *reason) {
  REQUIRE(reason);
  return CORE(core_helix_refuse, (uintptr_t)group, (char *)reason);
}

EXPORT tutti_status tutti_helix_last_fault(tutti_helix_group *group, tutti_helix_fault *fault) {
  REQUIRE(fault);
  return CORE(core_helix_last_fault, (uintptr_t)group, fault);
}
