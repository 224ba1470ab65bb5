/* The part of core.h that serves tutti_p2p.h. */
#ifndef TUTTI_CORE_P2P_H
#define TUTTI_CORE_P2P_H

#include "core.h"
#include "include/tutti_p2p.h"

int core_p2p_open(caller *, tutti_p2p_options *, uintptr_t *endpoint, tutti_p2p_bytes *metadata);
int core_p2p_connect(caller *, uintptr_t endpoint, tutti_p2p_bytes *metadata, int64_t timeout_ms, uintptr_t *connection);
int core_p2p_accept(caller *, uintptr_t endpoint, int64_t timeout_ms, uintptr_t *connection);
int core_p2p_notification(caller *, uintptr_t endpoint, int64_t timeout_ms, uintptr_t *from, tutti_p2p_bytes *message);
int core_p2p_register(caller *, uintptr_t endpoint, tutti_buffer *, uintptr_t *region);
int core_p2p_alloc_host(caller *, uintptr_t endpoint, int64_t nbytes, uintptr_t *region, uintptr_t *data);
int core_p2p_advertise(caller *, uintptr_t region, int64_t offset, int64_t nbytes, int writable, tutti_p2p_bytes *token);
int core_p2p_revoke(caller *, uintptr_t endpoint, tutti_p2p_bytes *token, int64_t timeout_ms);
int core_p2p_prepare(caller *, uintptr_t connection, tutti_p2p_side *local, tutti_p2p_side *remote, int64_t timeout_ms,
                     uintptr_t *prepared);
int core_p2p_start(caller *, uintptr_t on, tutti_p2p_call *, uintptr_t *transfer);
int core_p2p_wait(caller *, uintptr_t object, int64_t timeout_ms, int64_t *nbytes);
int core_p2p_describe(caller *, uintptr_t object, tutti_p2p_bytes *token, tutti_p2p_bytes *json);
int core_p2p_close(caller *, uintptr_t object, int64_t timeout_ms);
int core_p2p_free(caller *, uintptr_t object);

#endif
