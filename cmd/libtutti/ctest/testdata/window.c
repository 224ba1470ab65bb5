/* Uses the functions of tutti_window.h on host memory, in two ranks. */
#include <tutti_window.h>
#define LAST_ERROR tutti_last_error()
#include "check.h"

static tutti_id id;

static tutti_status sum(tutti_comm *comm, tutti_buffer buffer) {
  return tutti_run(comm, &(tutti_call){.operation = TUTTI_ALL_REDUCE, .dst = buffer, .src = buffer}, 1);
}

static void one_sided(tutti_comm *comm, int rank) {
  tutti_window *window;
  tutti_buffer memory;
  GIVES(tutti_window_create(comm, TUTTI_ON_HOST, 99, 2, &window, &memory), TUTTI_ERROR_ARGUMENT, "99 is no element type");
  OK(tutti_window_create(comm, TUTTI_ON_HOST, TUTTI_INT32, 2, &window, &memory));
  int32_t *own = memory.data, value = 10 + rank, peer = 1 - rank;
  tutti_buffer one = tutti_host(&value, 1, TUTTI_INT32);
  own[0] = 20 + rank;
  GIVES(tutti_window_put(window, peer, 2, &one, NULL), TUTTI_ERROR_ARGUMENT, "do not fit");
  OK(tutti_window_put(window, peer, 1, &one, NULL));
  OK(tutti_window_signal(window, peer, NULL));
  OK(tutti_window_wait(window, peer, NULL));
  OK(tutti_window_get(window, &one, peer, 0, NULL));
  CHECK(own[1] == 10 + peer && value == 20 + peer);
  OK(tutti_run(comm, &(tutti_call){.operation = TUTTI_BARRIER}, 1));
  OK(sum(comm, memory));
  CHECK(own[0] == 41 && own[1] == 21);
  OK(tutti_window_close(window));
  GIVES(tutti_window_signal(window, peer, NULL), TUTTI_ERROR_CLOSED, "the window has been closed");
}

static void scopes(tutti_comm *comm, tutti_pool *pool, int rank) {
  tutti_scope *outer, *inner;
  tutti_lease kept, dropped, large;
  OK(tutti_scope_begin(pool, NULL, NULL, &outer));
  OK(tutti_scope_nest(outer, TUTTI_HERE, &inner));
  OK(tutti_scope_take(inner, TUTTI_FLOAT32, 1, TUTTI_HERE, &kept));
  OK(tutti_scope_take(inner, TUTTI_FLOAT32, 1, "the second", &dropped));
  OK(tutti_scope_escape(inner, &kept));
  OK(tutti_scope_end(inner, 0));
  GIVES(tutti_scope_take(inner, TUTTI_FLOAT32, 1, NULL, &large), TUTTI_ERROR_CLOSED, "the scope has been closed or ended");
  GIVES(tutti_scope_escape(outer, &large), TUTTI_ERROR_ARGUMENT, "the zero lease");
  GIVES(sum(comm, dropped.buffer), TUTTI_ERROR_LEASE, "taken at the second is used after its release");
  GIVES(tutti_lease_release(&dropped), TUTTI_ERROR_LEASE, "taken at the second has been released already");
  *(float *)kept.buffer.data = 1 + rank;
  OK(sum(comm, kept.buffer));
  CHECK(kept.pooled && *(float *)kept.buffer.data == 3);

  tutti_pin *pin;
  OK(tutti_scope_take(outer, TUTTI_UINT8, 1 << 20, NULL, &large));
  OK(tutti_lease_pin(&large, &pin));
  OK(tutti_lease_release(&large));
  OK(tutti_pin_drop(pin));
  GIVES(tutti_pin_drop(pin), TUTTI_ERROR_CLOSED, "the pin");

  OK(tutti_scope_nest(outer, NULL, &inner));
  OK(tutti_scope_adopt(inner, &kept));
  OK(tutti_scope_end(inner, 1));
  GIVES(tutti_scope_adopt(outer, &kept), TUTTI_ERROR_LEASE, "window.c:");
  OK(tutti_scope_end(outer, 0));

  tutti_pool_stats stats, want = {.misses = 2, .fallbacks = 1, .bytes = 8192, .free = 1, .quarantined = 1};
  OK(tutti_pool_get_stats(pool, &stats));
  CHECK(!large.pooled && memcmp(&stats, &want, sizeof want) == 0);
}

static void body(int rank) {
  tutti_comm *comm;
  tutti_pool *pool;
  tutti_scope *scope;
  tutti_claim *claim;
  tutti_lease lease;
  OK(tutti_join(&comm, &(tutti_options){.id = &id, .rank = rank, .size = 2}));
  one_sided(comm, rank);
  OK(tutti_pool_create(comm, TUTTI_ON_HOST, 1 << 16, &pool));
  scopes(comm, pool, rank);
  GIVES(tutti_claim_begin(pool, &claim), TUTTI_ERROR_ARGUMENT, "the pool is on the host");
  GIVES(tutti_claim_seal(claim), TUTTI_ERROR_ARGUMENT, "the claim is NULL");
  OK(tutti_claim_close(claim, NULL));
  GIVES(tutti_claim_close((tutti_claim *)pool, NULL), TUTTI_ERROR_CLOSED, "of another kind");

  OK(tutti_scope_begin(pool, NULL, NULL, &scope));
  for (int i = 0; i <= rank; i++) {
    if (i > 0) OK(tutti_lease_release(&lease));
    OK(tutti_scope_take(scope, TUTTI_FLOAT32, 1, "the last", &lease));
  }
  GIVES(sum(comm, lease.buffer), TUTTI_ERROR_MISMATCH, "lease");
  GIVES(tutti_pool_close(pool), TUTTI_ERROR_LEASE, "taken at the last was never released");
  OK(tutti_scope_end(scope, 0));
  tutti_close(comm);
}

int main(void) {
  OK(tutti_new_id(&id));
  in_processes(2, body);
}
