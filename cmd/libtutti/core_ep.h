/* The part of core.h that serves tutti_ep.h. */
#ifndef TUTTI_CORE_EP_H
#define TUTTI_CORE_EP_H

#include "core.h"
#include "include/tutti_ep.h"

int core_ep_shapes(caller *, tutti_ep_config *, int ranks, tutti_ep_shapes *);
int core_ep_create(caller *, uintptr_t comm, tutti_ep_config *, int device, uintptr_t *group);
int core_ep_close(caller *, uintptr_t group, int abort);
int core_ep_check(caller *, uintptr_t group);
int core_ep_last_fault(caller *, uintptr_t group, tutti_ep_fault *);
int core_ep_load(caller *, uintptr_t group, int64_t *tokens, size_t count);
int core_ep_masked(caller *, uintptr_t group, uint8_t *masked, size_t count);
int core_ep_run(caller *, uintptr_t group, tutti_ep_call *);
int core_ep_refuse(caller *, uintptr_t group, char *reason);

#endif
