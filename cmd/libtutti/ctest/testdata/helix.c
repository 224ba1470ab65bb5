/* Uses every function of tutti_helix.h on host memory, in two ranks with one head each. */
#include <math.h>
#include <tutti_helix.h>
#define LAST_ERROR tutti_last_error()
#include "check.h"

enum { size = 64, tokens = 3 };

static tutti_id id;
static const tutti_helix_config config = {
    .type = TUTTI_FLOAT32, .heads = 2, .kv_heads = 1, .head_size = size, .page_tokens = 2, .max_batch = 1, .scale = 1,
};

static tutti_buffer floats(void *data, size_t count) { return tutti_host(data, count, TUTTI_FLOAT32); }

/* Token t has the score t + 1 for head 0, twice that for head 1, and the value 10 (t + 1). */
static void expect(int head, float output, float logarithm) {
  double sum = 0, weighted = 0;
  for (int t = 1; t <= tokens; t++) sum += exp(t * (head + 1)), weighted += 10 * t * exp(t * (head + 1));
  CHECK(fabs(output - weighted / sum) < 1e-4 && fabs(logarithm - log(sum)) < 1e-5);
}

static void attend(tutti_helix_group *group, int rank) {
  float key_pages[2][2][size], value_pages[2][2][size], keys[tokens][size] = {0}, values[tokens][size] = {0};
  float queries[2][size] = {{1}, {2}}, out[size], logarithm;
  int32_t page = 1, length = tokens;
  for (int t = 0; t < tokens; t++) keys[t][0] = t + 1, values[t][5] = 10 * (t + 1);
  tutti_helix_cache cache = {.keys = floats(key_pages, 4 * size), .values = floats(value_pages, 4 * size),
                             .table = tutti_host(&page, 1, TUTTI_INT32), .lengths = tutti_host(&length, 1, TUTTI_INT32)};
  tutti_buffer k = floats(keys, tokens * size), v = floats(values, tokens * size), q = floats(queries, 2 * size);
  tutti_helix_result dst = {.output = floats(out, size), .log_sum_exp = floats(&logarithm, 1)};
  GIVES(tutti_helix_append(group, &cache, &k, NULL, NULL), TUTTI_ERROR_ARGUMENT, "values is the zero Buffer");
  OK(tutti_helix_append(group, &cache, &k, &v, NULL));
  GIVES(tutti_helix_attend(group, &dst, NULL, &q, NULL), TUTTI_ERROR_ARGUMENT, "the cache is NULL");
  GIVES(tutti_helix_attend(group, &dst, &cache, &q, &dst), TUTTI_ERROR_ARGUMENT, "no use for a stream");
  GIVES(tutti_helix_append(group, &(tutti_helix_cache){.reserved[5] = 1}, &k, &v, NULL), TUTTI_ERROR_ARGUMENT, "a reserved field");
  GIVES(tutti_helix_attend(group, &(tutti_helix_result){.reserved[2] = 1}, &cache, &q, NULL), TUTTI_ERROR_ARGUMENT, "a reserved field");
  GIVES(tutti_helix_merge(group, &dst, &(tutti_helix_partial){.reserved[2] = 1}, NULL), TUTTI_ERROR_ARGUMENT, "a reserved field");

  tutti_helix_fault fault;
  page = rank ? 9 : 1;
  GIVES(tutti_helix_attend(group, &dst, &cache, &q, NULL), TUTTI_ERROR_TABLE, "on rank 1 is 9");
  OK(tutti_helix_last_fault(group, &fault));
  CHECK(fault.rank == 1 && fault.sequence == 0 && fault.length == tokens && fault.entry == 0 && fault.page == 9 && isnan(out[5]));
  page = 1;
  OK(tutti_helix_attend(group, &dst, &cache, &q, NULL));
  expect(rank, out[5], logarithm);
  OK(tutti_helix_check(group));
}

static void merge(tutti_helix_group *group, int rank) {
  float parts[2][size] = {{rank ? 8 : 4}, {rank ? 16 : 8}}, max_sum[2][2] = {{5, 1 + 2 * rank}, {7, 1 + 2 * rank}}, out[size];
  tutti_helix_result dst = {.output = floats(out, size)};
  OK(tutti_helix_merge(group, &dst, &(tutti_helix_partial){.output = floats(parts, 2 * size), .max_sum = floats(max_sum, 4)}, NULL));
  CHECK(fabs(out[0] - 7 * (rank + 1)) < 1e-5);

  float logarithms[2] = {2, 0};
  tutti_helix_partial stacked = {.output = floats(parts, 2 * size), .log_sum_exp = floats(logarithms, 2), .base2 = 1};
  OK(tutti_helix_merge_local(&dst, &stacked, 2, NULL));
  CHECK(fabs(out[0] - 1.2 * parts[0][0]) < 1e-5);
  GIVES(tutti_helix_merge_local(&dst, &stacked, -1, NULL), TUTTI_ERROR_ARGUMENT, "-1 parts");

  if (rank) OK(tutti_helix_refuse(group, "no memory for the partial results"));
  else GIVES(tutti_helix_merge(group, &dst, &stacked, NULL), TUTTI_ERROR_PEER, "no memory for the partial results");
}

static void body(int rank) {
  tutti_comm *comm;
  tutti_helix_group *group;
  OK(tutti_join(&comm, &(tutti_options){.id = &id, .rank = rank, .size = 2}));
  tutti_helix_config odd = config;
  odd.heads = 3;
  GIVES(tutti_helix_create(comm, &odd, TUTTI_ON_HOST, &group), TUTTI_ERROR_ARGUMENT, "3 heads do not divide");
  OK(tutti_helix_create(comm, &config, TUTTI_ON_HOST, &group));

  tutti_helix_medium medium;
  int64_t held, pages, where, entry, token;
  OK(tutti_helix_get_medium(group, &medium));
  OK(tutti_helix_held(group, 7, &held, &pages));
  OK(tutti_helix_locate(group, 10, &where, &entry, &token));
  CHECK(medium == TUTTI_HELIX_WINDOWS && held == 4 - rank && pages == 2 && where == 1 && entry == 2 && token == 0);

  attend(group, rank);
  merge(group, rank);
  if (rank) CHECK(tutti_run(comm, &(tutti_call){.operation = TUTTI_BARRIER}, 1) != TUTTI_OK); /* so that it is still there */
  tutti_abort(comm);
  OK(tutti_helix_close(group));
  GIVES(tutti_helix_check(group), TUTTI_ERROR_CLOSED, "the group has been closed");
}

int main(void) {
  OK(tutti_new_id(&id));
  in_processes(2, body);
}
