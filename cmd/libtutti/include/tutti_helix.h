/* Decode attention over a KV cache that is sharded by position, on host and GPU memory.
 * It is Go's package helix, whose manual defines the terms, and whose names the errors use.
 *
 *     tutti_helix_config config = {
 *         .type = TUTTI_BFLOAT16, .heads = 32, .kv_heads = 8, .head_size = 128, .page_tokens = 32, .max_batch = 16};
 *     tutti_helix_create(comm, &config, TUTTI_ON_HOST, &group);
 *     tutti_helix_cache cache = {.keys = key_pages, .values = value_pages, .table = table, .lengths = lengths};
 *     tutti_helix_append(group, &cache, &new_keys, &new_values, NULL);
 *     tutti_helix_attend(group, &(tutti_helix_result){.output = out}, &cache, &queries, NULL);
 *
 * The rules of tutti.h hold here too. A group serves one thread at a time, and refuses any other.
 */
#ifndef TUTTI_HELIX_H
#define TUTTI_HELIX_H

#include "tutti.h"

#ifdef __cplusplus
extern "C" {
#endif

/* ---- Groups ---- */

/* How ranks exchange their partial results. Both ways give the same bits. */
typedef enum {
  TUTTI_HELIX_AUTO = 0,       /* WINDOWS where that works, and otherwise ALL_TO_ALL */
  TUTTI_HELIX_ALL_TO_ALL = 1, /* it works anywhere */
  TUTTI_HELIX_WINDOWS = 2     /* the merge reads the other ranks' memory; it needs one host, and peer access */
} tutti_helix_medium;

/* But for threads, it must be the same on all ranks. A group that only merges needs just heads, max_batch and a
 * head_size that is any multiple of 4. */
typedef struct {
  int64_t heads, kv_heads; /* that this rank computes; kv_heads and the number of ranks must each divide heads */
  int64_t head_size;       /* 64, 128 or 256; with latent, 576 */
  int64_t latent;          /* 512 for absorbed MLA: a token has one row, whose first elements are its value */
  int64_t page_tokens;     /* 0 in a group that only merges */
  int64_t max_batch;       /* up to 4096 */
  int64_t threads;         /* on the host; 0 shares the cores among the ranks */
  float scale;             /* of the scores; 0 is 1/sqrt(head_size), and refused with latent */
  uint8_t type;            /* a tutti_type: BFLOAT16, FLOAT16 or FLOAT32 */
  uint8_t head_major;      /* a page is [kv_heads, page_tokens, head_size], not [page_tokens, kv_heads, head_size] */
  uint8_t medium;          /* a tutti_helix_medium */
  uint8_t reserved[65];
} tutti_helix_config;

typedef struct tutti_helix_group tutti_helix_group;

/* A collective that makes a group of all ranks of comm, for buffers on a GPU or TUTTI_ON_HOST.
 * The group's calls are collectives of comm itself. */
tutti_status tutti_helix_create(tutti_comm *comm, const tutti_helix_config *config, int device, tutti_helix_group **group);

/* Waits for queued calls and frees the group, before or after its communicator is closed. It returns an error
 * that nothing has returned yet. Graphs with the group's calls must not be launched again. NULL is allowed. */
tutti_status tutti_helix_close(tutti_helix_group *group);

/* Gives the medium in use, which is never AUTO. */
tutti_status tutti_helix_get_medium(tutti_helix_group *group, tutti_helix_medium *medium);

/* Page j of a sequence is on rank j mod ranks. This gives how much of a sequence this rank holds. */
tutti_status tutti_helix_held(tutti_helix_group *group, int64_t length, int64_t *tokens, int64_t *pages);

/* Gives a position's rank, the entry of its page in that rank's table, and its place in the page.
 * All are -1 for a negative position, and in a group that only merges. */
tutti_status tutti_helix_locate(tutti_helix_group *group, int64_t position, int64_t *rank, int64_t *entry, int64_t *token);

/* ---- Calls ---- */

/* One rank's pages of one layer. Tokens and entries that the lengths do not reach may hold anything. */
typedef struct {
  tutti_buffer keys, values; /* equally many pages; with latent, values is the zero buffer */
  tutti_buffer table;        /* int32 [batch, entries]: the pages of this rank's tokens, in their order */
  tutti_buffer lengths;      /* int32 [batch]: the tokens on all ranks together, the same on all of them */
  uint64_t reserved[6];
} tutti_helix_cache;

/* Rank r of R gets the heads/R that start at r * heads/R. A sequence with no tokens gives 0 and -infinity. */
typedef struct {
  tutti_buffer output;      /* bfloat16, float16 or float32 [batch, heads/R, head_size or latent] */
  tutti_buffer log_sum_exp; /* float32 [batch, heads/R], to base e; it may be the zero buffer */
  uint64_t reserved[3];
} tutti_helix_result;

/* Attention over some tokens, with either max_sum or log_sum_exp. A row whose maximum or logarithm is infinite,
 * or whose sum is 0, counts for nothing, even if its output is NaN. */
typedef struct {
  tutti_buffer output;      /* bfloat16, float16 or float32 [rows, size], already divided by the sum */
  tutti_buffer max_sum;     /* float32 [rows, 2]: the greatest score m, and the sum of exp(score - m) */
  tutti_buffer log_sum_exp; /* float32 [rows] */
  int64_t base2;            /* that logarithm is to base 2 */
  uint64_t reserved[3];
} tutti_helix_partial;

/* These return when the call has finished or, on a GPU, is queued on the cudaStream_t, where a CUDA graph may
 * capture it. NULL is the default stream, and the only value on the host. A group's call follows the one before,
 * whatever their streams. The program must order launches of graphs, and threads that pass cudaStreamPerThread.
 * On a GPU, all buffers but tables, lengths and statistics start at multiples of 16 bytes. */

/* Stores the last n tokens of each sequence, which the lengths count already. keys and values are
 * [batch, n, kv_heads, head_size]; with latent, values is NULL. Every rank is given all tokens and keeps its own,
 * with no word to the others. So after an error, call tutti_helix_refuse in place of the attend that follows. */
tutti_status tutti_helix_append(tutti_helix_group *group, const tutti_helix_cache *cache, const tutti_buffer *keys,
                                const tutti_buffer *values, void *stream);

/* A collective. queries, [batch, heads, head_size], are the same on all ranks. A bad table on any rank gives all
 * TUTTI_ERROR_TABLE, and lengths that differ TUTTI_ERROR_MISMATCH. That sequence's rows are NaN, and the group and
 * its communicator go on. A queued call finds those only when it runs, and leaves them for tutti_helix_check. */
tutti_status tutti_helix_attend(tutti_helix_group *group, const tutti_helix_result *dst, const tutti_helix_cache *cache,
                                const tutti_buffer *queries, void *stream);

/* The same for a program with its own attention kernel. partial has a row for each sequence and head. */
tutti_status tutti_helix_merge(tutti_helix_group *group, const tutti_helix_result *dst, const tutti_helix_partial *partial,
                               void *stream);

/* Merges count partial results that lie one after the other in parts, with no group and no exchange.
 * parts->output is [count, rows, size], and dst->output [rows, size]. */
tutti_status tutti_helix_merge_local(const tutti_helix_result *dst, const tutti_helix_partial *parts, int64_t count, void *stream);

/* Like tutti_refuse, in place of an attend or a merge. */
tutti_status tutti_helix_refuse(tutti_helix_group *group, const char *reason);

/* Returns the failure that has ended the communicator or else, once, the first fault in tables and lengths that
 * queued calls have met. It waits for no stream. */
tutti_status tutti_helix_check(tutti_helix_group *group);

/* Fields that do not apply are -1. */
typedef struct {
  int64_t rank;             /* whose table is bad, or that was lost; as the text names it */
  int64_t sequence, length; /* TUTTI_ERROR_TABLE, like the next two */
  int64_t entry, page;      /* the first of the row that is bad or missing, and the value of a bad one */
  int64_t reserved[3];
} tutti_helix_fault;

/* Gives the numbers in the group's latest error. */
tutti_status tutti_helix_last_fault(tutti_helix_group *group, tutti_helix_fault *fault);

#ifdef __cplusplus
}
#endif

#endif /* TUTTI_HELIX_H */
