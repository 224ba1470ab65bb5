/* What libtutti-core.so exports to the libraries in shim/. It is no public interface: all are built
 * and installed together. cgo checks the functions against their definitions in Go. */
#ifndef TUTTI_CORE_H
#define TUTTI_CORE_H

#include "include/tutti.h"

/* The state of a thread, which the shims keep. */
typedef struct {
  uintptr_t group; /* the Go side of an open NCCL group, once that holds anything */
  uintptr_t comm;  /* the latest that was told of this thread */
  uintptr_t id;    /* the kernel's, once Go has asked for it */
  int depth;       /* of ncclGroupStart */
  int peer;        /* one more than the rank that the error blames, or 0 */
  char error[2048];
} caller;

/* Set in the child of a process that had loaded the core, where Go's threads no longer exist. */
extern int core_forked;

/* Returns once Go has started, which in the GPU engine's process is never. */
void core_await_start(void);

/* Communicators, requests, windows and GPU addresses are numbers here, which Go leaves alone.
 * These return a tutti_status. */
int core_join(caller *, uintptr_t *comm, tutti_options *);
int core_split(caller *, uintptr_t comm, int color, int key, uintptr_t *child);
int core_place(caller *, uintptr_t comm, int *rank, int *size);
int core_check(caller *, uintptr_t comm);
int core_close(caller *, uintptr_t comm);
int core_abort(caller *, uintptr_t comm);
int core_report_failure(caller *);
int core_dump(caller *, uintptr_t comm, char *path);
int core_run(caller *, uintptr_t comm, tutti_call *, size_t count);
int core_refuse(caller *, uintptr_t comm, int32_t operation, char *reason);
int core_start(caller *, uintptr_t comm, tutti_call *, size_t count, uintptr_t *request);
int core_wait(caller *, uintptr_t request, int64_t timeout_ms);
int core_sync(caller *, uintptr_t comm, uintptr_t stream);

/* These return an ncclResult_t. */
int core_nccl_init(caller *, uintptr_t *comm, int size, tutti_id *, int rank, void *config);
int core_nccl_init_all(caller *, uintptr_t *comms, int count, int32_t *devices);
int core_nccl_split(caller *, uintptr_t comm, int color, int key, uintptr_t *child, void *config);
int core_nccl_shrink(caller *, uintptr_t comm, int32_t *excluded, int count, uintptr_t *child, void *config, int flags);
int core_nccl_grow(caller *, uintptr_t comm, int size, tutti_id *, int rank, uintptr_t *child, void *config);
int core_nccl_finalize(caller *, uintptr_t comm);
int core_nccl_destroy(caller *, uintptr_t comm);
int core_nccl_abort(caller *, uintptr_t comm);
int core_nccl_revoke(caller *, uintptr_t comm, int flags);
int core_nccl_suspend(caller *, uintptr_t comm, int flags);
int core_nccl_resume(caller *, uintptr_t comm);
int core_nccl_memory_stat(caller *, uintptr_t comm, int stat, uint64_t *value);
int core_nccl_place(caller *, uintptr_t comm, int *rank, int *size, int *device);
int core_nccl_async_error(caller *, uintptr_t comm, int *state);
int core_nccl_call(caller *, int32_t operation, uintptr_t send, uintptr_t recv, size_t count, int32_t type, int32_t op,
                   int32_t peer, uintptr_t comm, uintptr_t stream);
int core_nccl_group_end(caller *, float *estimate);
int core_nccl_create_op(caller *, int32_t *op, uintptr_t scalar, int32_t type, int residence, uintptr_t comm);
int core_nccl_destroy_op(caller *, int32_t op, uintptr_t comm);
int core_nccl_alloc(caller *, uintptr_t *address, size_t bytes);
int core_nccl_free(caller *, uintptr_t address);
int core_nccl_register(caller *, uintptr_t comm, uintptr_t address, size_t bytes, uintptr_t *handle);
int core_nccl_deregister(caller *, uintptr_t comm, uintptr_t handle);
int core_nccl_register_window(caller *, uintptr_t comm, uintptr_t address, size_t bytes, uintptr_t *window);
int core_nccl_deregister_window(caller *, uintptr_t comm, uintptr_t window);
int core_nccl_window_address(caller *, uintptr_t comm, uintptr_t window, uintptr_t *address);
int core_nccl_put(caller *, uintptr_t send, size_t count, int32_t type, int32_t peer, uintptr_t window, size_t offset,
                  int32_t signal, int32_t context, uint32_t flags, uintptr_t comm, uintptr_t stream);
int core_nccl_wait_signals(caller *, int count, void *waits, uintptr_t comm, uintptr_t stream);

#endif
