/* Tutti's C interface: collectives between the ranks of a job, on host and GPU memory.
 *
 *     tutti_comm *comm;
 *     if (tutti_join(&comm, NULL) != TUTTI_OK) fprintf(stderr, "%s\n", tutti_last_error());
 *     tutti_call sum = {
 *         .operation = TUTTI_ALL_REDUCE,
 *         .dst = tutti_host(sums, count, TUTTI_FLOAT32),
 *         .src = tutti_host(grads, count, TUTTI_FLOAT32),
 *     };
 *     tutti_run(comm, &sum, 1);
 *     tutti_close(comm);
 *
 * Link with -ltutti. Every function may be called from any thread. Zero is the default of every
 * field, and fields named "reserved" must stay zero, so programs keep working as structures grow.
 *
 * The library starts no thread before tutti_join, and reads the environment there. A process that
 * is forked after that gets TUTTI_ERROR_SYSTEM from every function that needs those threads.
 */
#ifndef TUTTI_H
#define TUTTI_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/* After an error, tutti_last_error says who failed, why, and what to try. MISMATCH, PEER, TIMEOUT,
 * DEVICE and INTERRUPTED fail the communicator for good on every rank, if a collective met them. */
typedef enum {
  TUTTI_OK = 0,
  TUTTI_PENDING = 1,           /* tutti_wait's time ran out; no error */
  TUTTI_ERROR_ARGUMENT = 2,    /* refused before any data moved */
  TUTTI_ERROR_MISMATCH = 3,    /* ranks' calls disagree, or wait for each other in a cycle */
  TUTTI_ERROR_PEER = 4,        /* a rank that the call needs has died, left or failed */
  TUTTI_ERROR_TIMEOUT = 5,     /* a rank stopped waiting for others */
  TUTTI_ERROR_JOIN = 6,        /* the communicator could not be formed */
  TUTTI_ERROR_DEVICE = 7,      /* a missing, unsuitable or failed GPU or driver */
  TUTTI_ERROR_CLOSED = 8,      /* this rank has closed or aborted the communicator */
  TUTTI_ERROR_INTERRUPTED = 9, /* the interrupt handler ended the wait */
  TUTTI_ERROR_SYSTEM = 10,     /* the library could not start or write, or this is a forked child */
  TUTTI_ERROR_EXPERT = 11,     /* tutti_ep.h: an expert id is out of range or repeated; the group goes on */
  TUTTI_ERROR_CAPACITY = 12,   /* tutti_ep.h: a routing needs more rows than the capacity; the group goes on */
  TUTTI_ERROR_TOKEN = 13,      /* tutti_p2p.h: the peer has revoked the token, or never gave it out */
  TUTTI_ERROR_FALLBACK = 14,   /* tutti_p2p.h: a strict endpoint would have to take a slower path */
  TUTTI_ERROR_LEASE = 15,      /* tutti_window.h: a lease is used after its release, released twice, or leaked */
  TUTTI_ERROR_TABLE = 16       /* tutti_helix.h: a page table or a length is bad; the group goes on */
} tutti_status;

/* The explanation of this thread's latest error. It lasts until the thread's next call. */
const char *tutti_last_error(void);

/* The global rank that has died, left or refused, if that error is TUTTI_ERROR_PEER and names one. Otherwise -1. */
int tutti_last_peer(void);

/* ---- Communicators ---- */

typedef struct tutti_comm tutti_comm;

/* An id lets ranks find each other without a launcher. One party makes it and carries it to every
 * rank by any means, a fork included. It serves for one communicator. */
typedef struct {
  char bytes[128];
} tutti_id;

tutti_status tutti_new_id(tutti_id *id);

typedef struct {
  /* With an id, join as the given rank of size ranks. Without one, as RANK of WORLD_SIZE, which
   * `tutti run` sets; without those, as a world of one. */
  const tutti_id *id;
  int32_t rank, size;
  /* How long a call waits for other ranks. 0 means TUTTI_TIMEOUT, and a negative value for ever. */
  int64_t timeout_ms;
  /* If not NULL, a thread that waits in tutti_join, tutti_split, tutti_run, tutti_sync or, with no limit,
   * tutti_wait calls this at least twice a second. Returning other than 0 ends that wait. */
  int (*interrupt)(void *argument);
  void *interrupt_argument;
  /* If not NULL, returns how many of the program's threads may make this rank's calls. A thread of the
   * library asks, with interrupt_argument, before it takes a cycle of waits for a deadlock. Without
   * this, every thread may, unless it is CUDA's or has called only for other ranks. */
  int (*count_threads)(void *argument);
  uint64_t reserved[7];
} tutti_options;

/* Waits for all ranks and makes this rank's end of their communicator. options may be NULL.
 * Errors name ranks by their RANK variables if all have different ones, and otherwise by their
 * numbers here. */
tutti_status tutti_join(tutti_comm **comm, const tutti_options *options);

/* A collective that makes a communicator of the ranks that give the same colour, ordered by key and
 * then by rank. A negative colour gives NULL. The child inherits the options, and must be closed. */
tutti_status tutti_split(tutti_comm *comm, int color, int key, tutti_comm **child);

tutti_status tutti_rank(tutti_comm *comm, int *rank);
tutti_status tutti_size(tutti_comm *comm, int *size);

/* Returns the failure that has ended the communicator, if any, without blocking. A rank that has
 * gone is a failure only once a call needs it. */
tutti_status tutti_check(tutti_comm *comm);

/* Frees this rank's end, whatever it returns. It waits for calls that are queued on streams, and
 * ends all others. It returns a failure that no call has returned yet. NULL is allowed. */
tutti_status tutti_close(tutti_comm *comm);

/* Like tutti_close, but gives up queued calls too, frees the streams that wait for them, and needs
 * nothing from other ranks. */
tutti_status tutti_abort(tutti_comm *comm);

/* For a program that is giving up, but is slow to exit. Tells `tutti run` of the latest MISMATCH,
 * PEER, TIMEOUT or DEVICE error that this process has got, and so starts the end of the job. It does
 * nothing without such an error, under another launcher, or if the error is only that a rank has
 * closed or aborted, since that rank's own exit will say more. */
tutti_status tutti_report_failure(void);

/* Writes this rank's flight recorder, its latest calls on all its communicators, to a file that
 * `tutti doctor` reads. It works while calls wait and after a failure. */
tutti_status tutti_dump(tutti_comm *comm, const char *path);

/* ---- Buffers ---- */

typedef enum {
  TUTTI_INT8 = 0,
  TUTTI_UINT8 = 1,
  TUTTI_INT32 = 2,
  TUTTI_UINT32 = 3,
  TUTTI_INT64 = 4,
  TUTTI_UINT64 = 5,
  TUTTI_FLOAT16 = 6,
  TUTTI_FLOAT32 = 7,
  TUTTI_FLOAT64 = 8,
  TUTTI_BFLOAT16 = 9,
  TUTTI_FLOAT8_E4M3 = 10,
  TUTTI_FLOAT8_E5M2 = 11
} tutti_type;

typedef enum { TUTTI_UNUSED = 0, TUTTI_HOST = 1, TUTTI_GPU = 2 } tutti_memory;

/* In place of a GPU's ordinal, for a window, a pool or a group. */
#define TUTTI_ON_HOST (-1)

/* A run of elements. The zero buffer stands for one that this rank does not use. A call borrows its
 * buffers until it has finished: on a GPU, until its stream has passed it. */
typedef struct {
  void *data;
  uint64_t count;
  int32_t type;   /* a tutti_type */
  int16_t memory; /* a tutti_memory */
  int16_t device; /* the GPU's ordinal; a communicator stays with that of its first call on one */
} tutti_buffer;

/* Spares callers GCC's warning that a destination is read before it has a value. */
#if defined(__GNUC__) && __GNUC__ >= 11 && !defined(__clang__)
#define TUTTI_ADDRESS_ONLY __attribute__((access(none, 1)))
#else
#define TUTTI_ADDRESS_ONLY
#endif

TUTTI_ADDRESS_ONLY static inline tutti_buffer tutti_host(const void *data, size_t count, tutti_type type) {
  tutti_buffer buffer = {(void *)data, count, (int32_t)type, TUTTI_HOST, 0};
  return buffer;
}

TUTTI_ADDRESS_ONLY static inline tutti_buffer tutti_gpu(const void *data, size_t count, tutti_type type, int device) {
  tutti_buffer buffer = {(void *)data, count, (int32_t)type, TUTTI_GPU, (int16_t)device};
  return buffer;
}

/* ---- Calls ---- */

/* Every rank must make the same collectives in the same order. Lengths are exact, and buffers may
 * overlap only in the way that is called "in place". A block is one rank's share. */
typedef enum {
  TUTTI_ALL_REDUCE = 1,     /* every dst gets the reduction of all src; in place, dst is src */
  TUTTI_REDUCE = 2,         /* only the root's dst gets it */
  TUTTI_BROADCAST = 3,      /* every dst gets the root's src; in place, dst is src */
  TUTTI_ALL_GATHER = 4,     /* block i of every dst gets rank i's src, which in place is that block */
  TUTTI_REDUCE_SCATTER = 5, /* rank i's dst gets the reduction of block i, which in place it is */
  TUTTI_GATHER = 6,         /* block i of the root's dst gets rank i's src */
  TUTTI_SCATTER = 7,        /* rank i's dst gets block i of the root's src */
  TUTTI_ALL_TO_ALL = 8,     /* block i of rank j's dst gets block j of rank i's src */
  TUTTI_ALL_GATHER_V = 9,   /* every dsts[i] gets rank i's src; lengths may differ by rank */
  TUTTI_ALL_TO_ALL_V = 10,  /* rank j's dsts[i] gets rank i's srcs[j]; lengths may differ by pair */
  TUTTI_BARRIER = 11,       /* on the host; it takes no buffers */
  TUTTI_SEND = 12,          /* src goes to the peer's first receive for this rank and tag */
  TUTTI_RECV = 13           /* dst gets the next message from the peer with this tag */
} tutti_operation;

/* Elements are combined in rank order, so a result has the same bits on every rank, in every run,
 * and on CPU and GPU. Floats narrower than 32 bits are rounded once. Integers wrap. */
typedef enum {
  TUTTI_SUM = 0,
  TUTTI_PROD = 1,
  TUTTI_MAX = 2,
  TUTTI_MIN = 3,
  TUTTI_AVG = 4,         /* integers truncate toward zero */
  TUTTI_PRE_MUL_SUM = 5, /* each rank's elements are first multiplied by its scalar */
  TUTTI_AND = 6,         /* bitwise, for integers only, like the next two */
  TUTTI_OR = 7,
  TUTTI_XOR = 8
} tutti_reduction;

/* The peer of a receive that takes a message from any rank. */
#define TUTTI_ANY_RANK (-1)

typedef struct {
  int32_t operation; /* a tutti_operation */
  int32_t reduction; /* a tutti_reduction */
  int32_t peer;      /* the root, or the other end of a send or receive */
  int32_t tag;       /* of a send or receive; not negative */
  tutti_buffer dst, src;
  const tutti_buffer *dsts, *srcs; /* one for each rank, in the operations that end in _V */
  void *stream;                    /* the cudaStream_t of a call on GPU buffers; NULL is the default stream */
  int32_t *sender;                 /* if not NULL, gets the rank that a receive took its message from */
  uint64_t scalar;                 /* for TUTTI_PRE_MUL_SUM: one element, in the first bytes */
  uint64_t reserved[3];
} tutti_call;

/* Makes calls that start together and advance independently, so sends and receives among them
 * cannot deadlock each other. None may write what another reads or writes. It returns when each has
 * finished or, on GPU buffers, is queued on its stream, where a CUDA graph may capture it. */
tutti_status tutti_run(tutti_comm *comm, const tutti_call *calls, size_t count);

/* Takes the place of a collective that this rank finds it cannot make. The other ranks then get the
 * reason as an error, rather than pairing their call with this rank's next one. */
tutti_status tutti_refuse(tutti_comm *comm, tutti_operation operation, const char *reason);

typedef struct tutti_request tutti_request;

/* Like tutti_run, but returns at once. The calls are copied, and have their place in the order of
 * this rank's calls by then. They finish whether or not anyone waits. */
tutti_status tutti_start(tutti_comm *comm, const tutti_call *calls, size_t count, tutti_request **request);

/* Waits at most timeout_ms, or for ever if that is negative, and returns TUTTI_PENDING or what
 * tutti_run would have. In the second case it frees the request, which may outlive its communicator.
 * An interrupt gives TUTTI_PENDING too. */
tutti_status tutti_wait(tutti_request *request, int64_t timeout_ms);

/* Waits for all work on a stream that has had calls of this communicator. When a communicator fails
 * it frees the streams of its queued calls, so call this or tutti_check before trusting a result. */
tutti_status tutti_sync(tutti_comm *comm, void *stream);

#ifdef __cplusplus
}
#endif

#endif /* TUTTI_H */
