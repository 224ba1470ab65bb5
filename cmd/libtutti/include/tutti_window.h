/* Symmetric windows, and pools that lend them within scopes, on host and GPU memory.
 * They are Go's Window and Pool, whose names the errors use.
 *
 *     tutti_pool_create(comm, TUTTI_ON_HOST, 256 << 20, &pool);
 *     tutti_scope_begin(pool, NULL, TUTTI_HERE, &scope);
 *     tutti_scope_take(scope, TUTTI_FLOAT32, count, TUTTI_HERE, &lease);
 *     project(lease.buffer.data);
 *     tutti_call sum = {.operation = TUTTI_ALL_REDUCE, .dst = lease.buffer, .src = lease.buffer};
 *     tutti_scope_end(scope, tutti_run(comm, &sum, 1) != TUTTI_OK);
 *
 * The rules of tutti.h hold here too. A communicator knows its windows and leases by their addresses, so
 * any part of one will do in a call. A stream is a cudaStream_t, where NULL is the default stream; on the
 * host it must be NULL.
 */
#ifndef TUTTI_WINDOW_H
#define TUTTI_WINDOW_H

#include "tutti.h"

#ifdef __cplusplus
extern "C" {
#endif

/* ---- Windows ---- */

typedef struct tutti_window tutti_window;

/* A collective that allocates count uninitialised elements on every rank, on a GPU or TUTTI_ON_HOST. If any
 * rank cannot, all get an error and the communicator goes on. memory gets this rank's part. */
tutti_status tutti_window_create(tutti_comm *comm, int device, tutti_type type, int64_t count, tutti_window **window,
                                 tutti_buffer *memory);

/* These copy to and from the part of a peer on this host, starting at the element at offset. Only signals and
 * collectives order them with the peer's own accesses. On a GPU they and the next two return once queued. */
tutti_status tutti_window_put(tutti_window *window, int peer, int64_t offset, const tutti_buffer *src, void *stream);
tutti_status tutti_window_get(tutti_window *window, const tutti_buffer *dst, int peer, int64_t offset, void *stream);

/* A signal arrives after this rank's earlier puts and gets: on a GPU, those of the same stream.
 * A wait uses up one. */
tutti_status tutti_window_signal(tutti_window *window, int peer, void *stream);
tutti_status tutti_window_wait(tutti_window *window, int peer, void *stream);

/* Frees this rank's part, which outlives even the communicator. The other ranks must have finished with it,
 * and on a GPU a call that is only queued has not. While a call uses the window, this is refused and the window stays.
 * NULL is allowed. */
tutti_status tutti_window_close(tutti_window *window);

/* ---- Pools ---- */

/* All ranks must take and release the same leases in the same order. Those that have not get
 * TUTTI_ERROR_MISMATCH from their next allocation, or from the next all-reduce, reduce-scatter, all-gather or
 * all-to-all on a lease. A pool, with all that comes from it, serves one thread at a time and refuses any other. */
typedef struct tutti_pool tutti_pool;

/* A collective that makes a pool whose windows take at most limit_bytes on each rank. */
tutti_status tutti_pool_create(tutti_comm *comm, int device, int64_t limit_bytes, tutti_pool **pool);

/* Frees the pool's memory, as closing the communicator does, and the handle. A lease that was never released,
 * or that an open claim owns, is TUTTI_ERROR_LEASE and keeps its memory. NULL is allowed. */
tutti_status tutti_pool_close(tutti_pool *pool);

typedef struct {
  uint64_t hits, misses, fallbacks;              /* leases of a free window, of a new one, and of ordinary memory */
  uint64_t evictions;                            /* free windows that were closed to make room */
  uint64_t bytes;                                /* of all windows now */
  uint64_t free, leased, quarantined, in_graphs; /* what the pool has now, by its state */
  uint64_t reserved[7];
} tutti_pool_stats;

tutti_status tutti_pool_get_stats(tutti_pool *pool, tutti_pool_stats *stats);

/* ---- Scopes and leases ---- */

/* An origin is the text by which errors name a scope or a lease. It is copied, and may be NULL. */
#define TUTTI_QUOTE_(text) #text
#define TUTTI_QUOTE(text) TUTTI_QUOTE_(text)
#define TUTTI_HERE __FILE__ ":" TUTTI_QUOTE(__LINE__)

typedef struct tutti_scope tutti_scope;

/* Opens an outermost scope. On a GPU a lease is ready for whatever is queued on the stream after it is taken,
 * and its next user waits for whatever was queued there before its release. */
tutti_status tutti_scope_begin(tutti_pool *pool, void *stream, const char *origin, tutti_scope **scope);

/* Opens a scope within another, on the same stream. It must end first. */
tutti_status tutti_scope_nest(tutti_scope *parent, const char *origin, tutti_scope **scope);

/* Releases the scope's leases, and frees its handle. If failed is not 0 it quarantines them instead, those that
 * were to escape too: other ranks may not have failed, so the memory is never lent again. */
tutti_status tutti_scope_end(tutti_scope *scope, int failed);

/* A value that needs no freeing. All its copies end together, and the functions below then return
 * TUTTI_ERROR_LEASE with its origin, or TUTTI_ERROR_CLOSED once the pool is closed too. Calls that get
 * its buffer return the first, until the memory is lent again or freed. */
typedef struct {
  tutti_buffer buffer;
  uint64_t pooled; /* 0 if ordinary memory stands in for a window */
  uint64_t opaque[4];
} tutti_lease;

/* Leases count uninitialised elements: the smallest free window that is large enough. If there is none, it is
 * a collective that allocates one. Past the limit, or if any rank cannot, all get ordinary memory. */
tutti_status tutti_scope_take(tutti_scope *scope, tutti_type type, int64_t count, const char *origin, tutti_lease *lease);

/* Makes this the scope of a lease of the same pool. */
tutti_status tutti_scope_adopt(tutti_scope *scope, const tutti_lease *lease);

/* Has the lease pass to the parent when this scope ends. From an outermost scope it passes to none, and must
 * then be released or adopted. A lease that outlives this scope anyway is left as it is. */
tutti_status tutti_scope_escape(tutti_scope *scope, const tutti_lease *lease);

/* Ends the lease before its scope does. */
tutti_status tutti_lease_release(const tutti_lease *lease);

/* For languages whose arrays can outlive a lease. Ordinary host memory is freed at the lease's end, unless it has
 * a pin. Pins change nothing in the pool, so any thread may drop one at any time, as a garbage collector would.
 * Dropping NULL is allowed. */
typedef struct tutti_pin tutti_pin;
tutti_status tutti_lease_pin(const tutti_lease *lease, tutti_pin **pin);
tutti_status tutti_pin_drop(tutti_pin *pin);

/* ---- CUDA graphs ---- */

/* A claim stands for a graph. It owns the leases that exist when it begins and those taken in the capture: after
 * their release, their memory is lent to nothing outside that capture until the claim is closed. */
typedef struct tutti_claim tutti_claim;

/* Comes just before the capture, when the GPU has finished all work on the pool's memory. */
tutti_status tutti_claim_begin(tutti_pool *pool, tutti_claim **claim);

/* Follows the end of the capture. */
tutti_status tutti_claim_seal(tutti_claim *claim);

/* Gives the memory back, and frees the handle. The graph's last launch must come before what is now on the stream.
 * A NULL claim is allowed. */
tutti_status tutti_claim_close(tutti_claim *claim, void *stream);

#ifdef __cplusplus
}
#endif

#endif /* TUTTI_WINDOW_H */
