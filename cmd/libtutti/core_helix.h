/* The part of core.h that serves tutti_helix.h. */
#ifndef TUTTI_CORE_HELIX_H
#define TUTTI_CORE_HELIX_H

#include "core.h"
#include "include/tutti_helix.h"

int core_helix_create(caller *, uintptr_t comm, tutti_helix_config *, int device, uintptr_t *group);
int core_helix_close(caller *, uintptr_t group);
int core_helix_medium(caller *, uintptr_t group, tutti_helix_medium *);
int core_helix_held(caller *, uintptr_t group, int64_t length, int64_t *tokens, int64_t *pages);
int core_helix_locate(caller *, uintptr_t group, int64_t position, int64_t *rank, int64_t *entry, int64_t *token);
int core_helix_append(caller *, uintptr_t group, tutti_helix_cache *, tutti_buffer *keys, tutti_buffer *values, uintptr_t stream);
int core_helix_attend(caller *, uintptr_t group, tutti_helix_result *, tutti_helix_cache *, tutti_buffer *queries, uintptr_t stream);
int core_helix_merge(caller *, uintptr_t group, tutti_helix_result *, tutti_helix_partial *, uintptr_t stream);
int core_helix_merge_local(caller *, tutti_helix_result *, tutti_helix_partial *, int64_t count, uintptr_t stream);
int core_helix_refuse(caller *, uintptr_t group, char *reason);
int core_helix_check(caller *, uintptr_t group);
int core_helix_last_fault(caller *, uintptr_t group, tutti_helix_fault *);

#endif
