/* Uses every function of tutti_ep.h on host memory, in two ranks with two experts each. */
#include <tutti_ep.h>
#define LAST_ERROR tutti_last_error()
#include "check.h"

static tutti_id id;
static const tutti_ep_config config = {
    .type = TUTTI_FLOAT32, .layout = TUTTI_EP_EXPERT_MAJOR, .weighted = 1, .experts = 4, .top_k = 2, .hidden = 1, .max_tokens = 1, .capacity = 3,
};

static tutti_buffer floats(float *data, size_t count) { return tutti_host(data, count, TUTTI_FLOAT32); }

static float token, weights[2] = {0.5f, 2}, rows[3];
static int64_t ids[2];

static tutti_ep_call dispatch_to(int64_t first, int64_t second) {
  ids[0] = first, ids[1] = second;
  return (tutti_ep_call){
      .operation = TUTTI_EP_DISPATCH,
      .src = {.tokens = floats(&token, 1), .weights = floats(weights, 2), .experts = tutti_host(ids, 2, TUTTI_INT64)},
      .dst.tokens = floats(rows, 3),
  };
}

static void forward_and_backward(tutti_ep_group *group, int rank) {
  float sum, row_weights[3], weight_gradients[2];
  int32_t counts[2];
  int64_t count, load[4];
  token = 10 + rank;
  tutti_ep_call call = dispatch_to(3, rank);
  call.handle = rank, call.send_only = 1, call.dst.weights = floats(row_weights, 3), call.dst.counts = tutti_host(counts, 2, TUTTI_INT32);
  OK(tutti_ep_run(group, &call));
  OK(tutti_ep_run(group, &(tutti_ep_call){.operation = TUTTI_EP_COMPLETE, .handle = rank}));
  CHECK(rows[0] == 10 && rows[1] == 11 && row_weights[1] == weights[1 - rank] && counts[1] == 1 + rank);

  call = (tutti_ep_call){.operation = TUTTI_EP_COMBINE, .handle = rank, .dst.tokens = floats(&sum, 1), .src.tokens = floats(rows, 3)};
  OK(tutti_ep_run(group, &call));
  CHECK(sum == 2.5f * token);
  call.operation = TUTTI_EP_COMBINE_GRADIENTS, call.dst.weights = floats(weight_gradients, 2), call.src.weights = floats(row_weights, 3);
  OK(tutti_ep_run(group, &call));
  CHECK(sum == 2 * token && weight_gradients[0] == 0.5f && weight_gradients[1] == 2);

  call = dispatch_to(0, -1);
  call.operation = TUTTI_EP_ROUTE, call.src.tokens = call.dst.tokens = (tutti_buffer){0}, call.rows = &count;
  OK(tutti_ep_run(group, &call));
  CHECK(count == (rank ? 0 : 2));
  call = (tutti_ep_call){.operation = TUTTI_EP_DISPATCH_GRADIENTS, .dst.tokens = floats(rows, count), .src.tokens = floats(&sum, 1)};
  OK(tutti_ep_run(group, &call));
  CHECK(rank || (rows[0] == 20 && rows[1] == 22));

  OK(tutti_ep_load(group, load, 4));
  CHECK(load[0] == 3 && load[1] == 1 && load[2] == 0 && load[3] == 2);
  GIVES(tutti_ep_load(group, load, 3), TUTTI_ERROR_ARGUMENT, "there are 4 experts");
}

#define REFUSED(change, words)                                      \
  do {                                                              \
    tutti_ep_call spoilt = dispatch_to(0, 2);                       \
    spoilt.change;                                                  \
    GIVES(tutti_ep_run(group, &spoilt), TUTTI_ERROR_ARGUMENT, words); \
  } while (0)

static void errors_that_the_group_survives(tutti_ep_group *group, int rank) {
  REFUSED(dst.tokens.count = 2, "has 2 rows of 1, but 3 are needed");
  REFUSED(operation = 7, "7 is no operation");
  REFUSED(operation = TUTTI_EP_COMBINE, "src.weights is given");
  REFUSED(handle = TUTTI_EP_MAX_HANDLES, "from 0 to 65535");
  REFUSED(reserved[15] = 1, "reserved field");
  REFUSED(src.tokens.data = NULL, "NULL");
  GIVES(tutti_ep_run(group, NULL), TUTTI_ERROR_ARGUMENT, "call is NULL");

  tutti_ep_fault fault;
  tutti_ep_call call = dispatch_to(0, 1 + 8 * rank);
  GIVES(tutti_ep_run(group, &call), TUTTI_ERROR_EXPERT, "does not exist");
  OK(tutti_ep_last_fault(group, &fault));
  CHECK(fault.rank == 1 && fault.token == 0 && fault.choice == 1 && fault.expert == 9 && fault.rows == -1);
  call = dispatch_to(2, 3);
  GIVES(tutti_ep_run(group, &call), TUTTI_ERROR_CAPACITY, "would receive 4 rows");
  OK(tutti_ep_last_fault(group, &fault));
  CHECK(fault.rank == 1 && fault.rows == 4 && fault.zone == -1);
  OK(tutti_ep_check(group));
}

static void body(int rank) {
  tutti_comm *comm;
  tutti_ep_group *group, *masking;
  tutti_ep_shapes shapes;
  tutti_ep_config other = config;
  OK(tutti_ep_get_shapes(&config, 2, &shapes));
  CHECK(shapes.tokens.ndim == 2 && shapes.tokens.dims[0] == 3 && shapes.experts.ndim == 0 && shapes.combined.type == TUTTI_FLOAT32);

  OK(tutti_join(&comm, &(tutti_options){.id = &id, .rank = rank, .size = 2}));
  other.masking = rank;
  GIVES(tutti_ep_create(comm, &other, TUTTI_EP_HOST, &masking), TUTTI_ERROR_MISMATCH, "Masking");
  other.masking = 1;
  OK(tutti_ep_create(comm, &other, TUTTI_EP_HOST, &masking));
  OK(tutti_ep_create(comm, &config, TUTTI_EP_HOST, &group));
  OK(tutti_close(comm));
  errors_that_the_group_survives(group, rank);
  forward_and_backward(group, rank);

  tutti_ep_call call = dispatch_to(0, 2);
  if (rank == 1) OK(tutti_ep_refuse(group, "out of tokens"));
  if (rank == 0) GIVES(tutti_ep_run(group, &call), TUTTI_ERROR_PEER, "out of tokens");
  OK(tutti_ep_run(masking, &call));
  OK(tutti_ep_abort(group));
  GIVES(tutti_ep_check(group), TUTTI_ERROR_CLOSED, "closed");
  if (rank == 0) {
    uint8_t masked[2];
    OK(tutti_ep_run(masking, &call));
    OK(tutti_ep_masked(masking, masked, 2));
    CHECK(masked[0] == 0 && masked[1] == 1);
  }
  OK(tutti_ep_close(masking));
}

int main(void) {
  OK(tutti_new_id(&id));
  in_processes(2, body);
}
