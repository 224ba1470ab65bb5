/* The part of core.h that serves tutti_window.h. */
#ifndef TUTTI_CORE_WINDOW_H
#define TUTTI_CORE_WINDOW_H

#include "core.h"
#include "include/tutti_window.h"

int core_window_create(caller *, uintptr_t comm, int device, int32_t type, int64_t count, uintptr_t *window, tutti_buffer *);
int core_window_put(caller *, uintptr_t window, int peer, int64_t offset, tutti_buffer *, uintptr_t stream);
int core_window_get(caller *, uintptr_t window, int peer, int64_t offset, tutti_buffer *, uintptr_t stream);
int core_window_signal(caller *, uintptr_t window, int peer, uintptr_t stream);
int core_window_wait(caller *, uintptr_t window, int peer, uintptr_t stream);
int core_window_close(caller *, uintptr_t window);
int core_pool_create(caller *, uintptr_t comm, int device, int64_t limit, uintptr_t *pool);
int core_pool_close(caller *, uintptr_t pool);
int core_pool_stats(caller *, uintptr_t pool, tutti_pool_stats *);
int core_scope_begin(caller *, uintptr_t pool, uintptr_t stream, char *origin, uintptr_t *scope);
int core_scope_nest(caller *, uintptr_t parent, char *origin, uintptr_t *scope);
int core_scope_end(caller *, uintptr_t scope, int failed);
int core_scope_take(caller *, uintptr_t scope, int32_t type, int64_t count, char *origin, tutti_lease *);
int core_scope_adopt(caller *, uintptr_t scope, tutti_lease *);
int core_scope_escape(caller *, uintptr_t scope, tutti_lease *);
int core_lease_release(caller *, tutti_lease *);
int core_lease_pin(caller *, tutti_lease *, uintptr_t *pin);
int core_pin_drop(caller *, uintptr_t pin);
int core_claim_begin(caller *, uintptr_t pool, uintptr_t *claim);
int core_claim_seal(caller *, uintptr_t claim);
int core_claim_close(caller *, uintptr_t claim, uintptr_t stream);

#endif
