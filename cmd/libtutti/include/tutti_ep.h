/* Expert-parallel dispatch and combine: moves tokens to their experts and back, on host and GPU memory.
 * It is Go's package ep, whose manual defines the terms, and whose names the errors use.
 *
 *     tutti_ep_config config = {.type = TUTTI_BFLOAT16, .experts = 256, .top_k = 8, .hidden = 7168, .max_tokens = 4096};
 *     tutti_ep_create(comm, &config, TUTTI_EP_HOST, &group);
 *     tutti_ep_call dispatch = {
 *         .operation = TUTTI_EP_DISPATCH,
 *         .src = {.tokens = tokens, .experts = ids, .weights = weights},
 *         .dst = {.tokens = rows, .experts = row_ids, .weights = row_weights},
 *     };
 *     tutti_ep_run(group, &dispatch);
 *     tutti_ep_call combine = {.operation = TUTTI_EP_COMBINE, .src.tokens = answers, .dst.tokens = sums};
 *     tutti_ep_run(group, &combine);
 *
 * The rules of tutti.h hold here too. A group serves one thread at a time, and refuses any other.
 */
#ifndef TUTTI_EP_H
#define TUTTI_EP_H

#include "tutti.h"

#ifdef __cplusplus
extern "C" {
#endif

/* ---- Configurations ---- */

typedef enum {
  TUTTI_EP_HIGH_THROUGHPUT = 0, /* received rows are dense */
  TUTTI_EP_LOW_LATENCY = 1      /* each expert or sender has a zone of rows at a fixed place */
} tutti_ep_algorithm;

/* 0 is FLAT in high throughput, and EXPERT_MAJOR in low latency. */
typedef enum {
  TUTTI_EP_EXPERT_MAJOR = 1, /* a row for each token and expert, in a zone for each expert */
  TUTTI_EP_RANK_MAJOR = 2,   /* a row for each token, in a zone for each sender; low latency only */
  TUTTI_EP_FLAT = 3          /* likewise; high throughput only */
} tutti_ep_layout;

/* Dispatch delivers tokens in this format, with a float32 scale for each 128 channels. */
typedef enum { TUTTI_EP_NO_FP8 = 0, TUTTI_EP_E4M3 = 1, TUTTI_EP_E5M2 = 2 } tutti_ep_fp8;

/* It must be the same on all ranks. */
typedef struct {
  int64_t experts, top_k, hidden;
  int64_t max_tokens;   /* the most that one rank sends in a call */
  int64_t alignment;    /* in rows, of the zones of high throughput's EXPERT_MAJOR */
  int64_t capacity;     /* the rows that a rank can receive, in low latency for each zone; 0 is the worst case */
  uint8_t type;         /* a tutti_type: BFLOAT16, FLOAT16 or FLOAT32 */
  uint8_t algorithm;    /* a tutti_ep_algorithm */
  uint8_t layout;       /* a tutti_ep_layout */
  uint8_t fp8;          /* a tutti_ep_fp8 */
  uint8_t round_scales; /* raise each scale to a power of two */
  uint8_t weighted;     /* combine applies the weights, as it does anyway in low latency's EXPERT_MAJOR */
  uint8_t masking;      /* leave out a rank that is lost, rather than fail; calls then wait for their end */
  uint8_t reserved[73];
} tutti_ep_config;

/* A dense, row-major tensor. ndim is 0 if the configuration has no such output. */
typedef struct {
  int32_t type; /* a tutti_type */
  int32_t ndim;
  int64_t dims[4];
} tutti_ep_shape;

typedef struct {
  tutti_ep_shape tokens, scales, weights, experts, counts, sources, offsets; /* of a dispatch */
  tutti_ep_shape combined;
  tutti_ep_shape reserved[4];
} tutti_ep_shapes;

/* Gives the shapes of the outputs. No routing needs more, unless a capacity is set. */
tutti_status tutti_ep_get_shapes(const tutti_ep_config *config, int ranks, tutti_ep_shapes *shapes);

/* ---- Groups ---- */

typedef struct tutti_ep_group tutti_ep_group;

#define TUTTI_EP_HOST (-1)

/* A collective that makes a group of all ranks of comm, for buffers on a GPU or on TUTTI_EP_HOST.
 * The group inherits the options, and may outlive comm. */
tutti_status tutti_ep_create(tutti_comm *comm, const tutti_ep_config *config, int device, tutti_ep_group **group);

/* Like tutti_close and tutti_abort. Graphs with the group's calls must not be launched again. */
tutti_status tutti_ep_close(tutti_ep_group *group);
tutti_status tutti_ep_abort(tutti_ep_group *group);

/* Returns the failure that has ended the group or else, once, the first TUTTI_ERROR_EXPERT or
 * TUTTI_ERROR_CAPACITY that queued calls have met. It waits for no stream. */
tutti_status tutti_ep_check(tutti_ep_group *group);

/* Fields that do not apply are -1. */
typedef struct {
  int64_t rank;                  /* that sent the id, would receive most, or was lost; global, as in the text */
  int64_t token, choice, expert; /* TUTTI_ERROR_EXPERT: where the id is, and its value */
  int64_t rows;                  /* TUTTI_ERROR_CAPACITY: a capacity that would do */
  int64_t zone;                  /* the same in low latency: the local expert or the sender that overflows */
  int64_t reserved[2];
} tutti_ep_fault;

/* Gives the numbers in the group's latest error. */
tutti_status tutti_ep_last_fault(tutti_ep_group *group, tutti_ep_fault *fault);

/* Gives the tokens that all ranks have routed to each expert so far. count is that of the experts. */
tutti_status tutti_ep_load(tutti_ep_group *group, int64_t *tokens, size_t count);

/* Gives 1 for each rank that masking has left out, and 0 for the others. count is that of the ranks. */
tutti_status tutti_ep_masked(tutti_ep_group *group, uint8_t *masked, size_t count);

/* ---- Calls ---- */

/* All but COMPLETE are collective. A buffer that an operation does not use must be the zero buffer. */
typedef enum {
  /* Gives the handle the routing in src.experts and src.weights, and waits for it even on a stream.
   * Until the next routing, buffers need only *rows rows, except in a graph. */
  TUTTI_EP_ROUTE = 1,
  /* Copies src.tokens to dst.tokens on the ranks of their experts: by a new routing or, without
   * src.experts, by the handle's. The rest of dst is optional, but for the scales of FP8. */
  TUTTI_EP_DISPATCH = 2,
  /* dst.tokens gets the sum of each token's rows of src.tokens on all ranks. */
  TUTTI_EP_COMBINE = 3,
  /* The backward pass of COMBINE, from src.tokens to dst.tokens: never weighted, and never in FP8. */
  TUTTI_EP_DISPATCH_GRADIENTS = 4,
  /* The backward pass of DISPATCH: a plain sum, which also returns src.weights to the senders' dst.weights. */
  TUTTI_EP_COMBINE_GRADIENTS = 5,
  /* Waits for the handle's send_only call, if any. On a GPU it is the stream that waits. */
  TUTTI_EP_COMPLETE = 6
} tutti_ep_operation;

typedef struct {
  tutti_buffer tokens;
  tutti_buffer scales;  /* float32 */
  tutti_buffer weights; /* float32 */
  tutti_buffer experts; /* int64, with -1 for none; in src also int32 */
  /* In dst only, int32: the tokens for each local expert, those from each rank, and the zones' bounds. */
  tutti_buffer counts, sources, offsets;
} tutti_ep_buffers;

#define TUTTI_EP_MAX_HANDLES 65536

typedef struct {
  int32_t operation; /* a tutti_ep_operation */
  /* A handle holds one routing. It is a number below TUTTI_EP_MAX_HANDLES, which ranks need not agree on.
   * Its memory is allocated at its first use, and lasts as long as the group. */
  int32_t handle;
  tutti_ep_buffers dst, src;
  void *stream;      /* the cudaStream_t of a group on a GPU; NULL is the default stream */
  int64_t *rows;     /* if not NULL, gets the result of ROUTE */
  int64_t send_only; /* a DISPATCH or COMBINE goes on in the background, with its buffers, until COMPLETE */
  uint64_t reserved[16];
} tutti_ep_call;

/* Returns when the call has finished or, on a GPU, is queued, where a CUDA graph may capture it. A short
 * buffer is refused before anything moves. Calls on different streams must be ordered by those streams.
 *
 * A queued call finds a bad id or an overflow only when it runs. It then delivers no rows, a combine by
 * that routing gives NaN, and tutti_ep_check returns the error. */
tutti_status tutti_ep_run(tutti_ep_group *group, const tutti_ep_call *call);

/* Like tutti_refuse. */
tutti_status tutti_ep_refuse(tutti_ep_group *group, const char *reason);

#ifdef __cplusplus
}
#endif

#endif /* TUTTI_EP_H */
