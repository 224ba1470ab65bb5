/* Uses every function of tutti.h on host memory, in three ranks that a parent forks. */
#include <pthread.h>
#include <tutti.h>
#define LAST_ERROR tutti_last_error()
#include "check.h"

static tutti_id id, second_id;
static int interrupting;

static int interrupt(void *flag) { return *(int *)flag; }
static tutti_buffer ints(int32_t *data, size_t count) { return tutti_host(data, count, TUTTI_INT32); }

static void collectives(tutti_comm *comm, int rank) {
  int32_t mine[3] = {rank, 10 + rank, 20 + rank}, got[3];
  tutti_call call = {.operation = TUTTI_ALL_REDUCE, .reduction = TUTTI_MAX, .dst = ints(got, 3), .src = ints(mine, 3)};
  OK(tutti_run(comm, &call, 1));
  CHECK(got[0] == 2 && got[1] == 12 && got[2] == 22);

  call.reduction = TUTTI_PRE_MUL_SUM, call.scalar = rank;
  OK(tutti_run(comm, &call, 1));
  CHECK(got[0] == 5 && got[1] == 35);

  call = (tutti_call){.operation = TUTTI_SCATTER, .peer = 2, .dst = ints(got, 1)};
  if (rank == 2) call.src = ints(mine, 3);
  OK(tutti_run(comm, &call, 1));
  CHECK(got[0] == 10 * rank + 2);

  tutti_buffer parts[3] = {ints(NULL, 0), ints(got, 1), ints(got + 1, 2)};
  call = (tutti_call){.operation = TUTTI_ALL_GATHER_V, .dsts = parts, .src = ints(mine, rank)};
  OK(tutti_run(comm, &call, 1));
  CHECK(got[0] == 1 && got[1] == 2 && got[2] == 12);
  OK(tutti_sync(comm, NULL));
}

static void transfers(tutti_comm *comm, int rank) {
  int32_t mine = rank, got = -1, sender = -1;
  tutti_request *request;
  tutti_call receive = {.operation = TUTTI_RECV, .peer = TUTTI_ANY_RANK, .tag = 7, .dst = ints(&got, 1), .sender = &sender};
  OK(tutti_start(comm, &receive, 1, &request));
  CHECK(tutti_wait(request, 10) == TUTTI_PENDING);
  tutti_call barrier = {.operation = TUTTI_BARRIER}, send = {.operation = TUTTI_SEND, .peer = (rank + 1) % 3, .tag = 7, .src = ints(&mine, 1)};
  OK(tutti_run(comm, &barrier, 1));
  OK(tutti_run(comm, &send, 1));
  OK(tutti_wait(request, -1));
  CHECK(got == (rank + 2) % 3 && sender == got);
  GIVES(tutti_wait(request, 0), TUTTI_ERROR_ARGUMENT, "freed");
}

static void failures(tutti_comm *comm, int rank) {
  tutti_comm *child;
  int32_t data[2] = {0};
  int number;
  OK(tutti_split(comm, 0, -rank, &child));
  CHECK(tutti_rank(child, &number) == TUTTI_OK && number == 2 - rank);
  tutti_call sum = {.operation = TUTTI_ALL_REDUCE, .dst = ints(data, 1 + rank / 2), .src = ints(data, 1 + rank / 2)};
  GIVES(tutti_run(child, &sum, 1), TUTTI_ERROR_MISMATCH, "rank 2 gave 2 elements");
  GIVES(tutti_check(child), TUTTI_ERROR_MISMATCH, "rank 2 gave 2 elements");
  OK(tutti_abort(child));
  GIVES(tutti_rank(child, &number), TUTTI_ERROR_CLOSED, "closed");

  OK(tutti_split(comm, 0, 0, &child));
  if (rank == 1) OK(tutti_refuse(child, TUTTI_BARRIER, "it has no time"));
  GIVES(tutti_run(child, &(tutti_call){.operation = TUTTI_BARRIER}, 1), TUTTI_ERROR_PEER, "rank 1 refused its own call: it has no time");
  CHECK(tutti_last_peer() == 1);
  OK(tutti_abort(child));
  CHECK(tutti_rank(child, &number) == TUTTI_ERROR_CLOSED && tutti_last_peer() == -1);

  OK(tutti_split(comm, rank == 0 ? 0 : -1, 0, &child));
  CHECK((child != NULL) == (rank == 0));
  if (rank == 0) {
    tutti_call receive = {.operation = TUTTI_RECV, .dst = ints(data, 1)};
    interrupting = 1;
    CHECK(tutti_run(child, &receive, 1) == TUTTI_ERROR_INTERRUPTED);
    interrupting = 0;
    OK(tutti_abort(child));
  }
  GIVES(tutti_run(comm, NULL, 1), TUTTI_ERROR_ARGUMENT, "calls is NULL");
  GIVES(tutti_run(comm, &sum, (size_t)-1), TUTTI_ERROR_ARGUMENT, "limit");
}

/* Processes keep the numbers of their first communicator in one that they join later. */
static void names(int rank) {
  tutti_comm *second;
  int32_t data[2] = {0};
  OK(tutti_join(&second, &(tutti_options){.id = &second_id, .rank = (rank + 2) % 3, .size = 3}));
  tutti_buffer buffer = ints(data, 1 + (rank == 0));
  GIVES(tutti_run(second, &(tutti_call){.operation = TUTTI_ALL_REDUCE, .dst = buffer, .src = buffer}, 1), TUTTI_ERROR_MISMATCH, "rank 0 gave 2 elements");
  OK(tutti_abort(second));
}

static void *send_late(void *comm) {
  int32_t value = 0;
  sleep(2);
  OK(tutti_run(comm, &(tutti_call){.operation = TUTTI_SEND, .peer = 2, .src = ints(&value, 1)}, 1));
  return NULL;
}

/* It takes seconds, so only one of the tests asks for it. */
static void deadlock(tutti_comm *comm, int rank) {
  tutti_comm *child;
  int32_t got;
  OK(tutti_split(comm, 0, 0, &child));
  tutti_call receive = {.operation = TUTTI_RECV, .peer = (rank + 1) % 3, .dst = ints(&got, 1)};
  tutti_call pass_on = {.operation = TUTTI_SEND, .peer = (rank + 2) % 3, .src = ints(&got, 1)};

  /* A thread that has never called breaks the first cycle. Once it has ended, nothing can break the second. */
  pthread_t sender;
  if (rank == 0) CHECK(pthread_create(&sender, NULL, send_late, child) == 0);
  OK(tutti_run(child, &receive, 1));
  if (rank == 0) CHECK(pthread_join(sender, NULL) == 0);
  else OK(tutti_run(child, &pass_on, 1));

  GIVES(tutti_run(child, &receive, 1), TUTTI_ERROR_MISMATCH, "deadlock: rank 0 waits in receive from rank 1");
  OK(tutti_dump(child, "/dev/null"));
  GIVES(tutti_dump(child, "/dev/null/dump"), TUTTI_ERROR_SYSTEM, "not a directory");
  OK(tutti_abort(child));
}

static tutti_comm *world;

static void after_a_late_fork(int rank) {
  GIVES(tutti_check(world), TUTTI_ERROR_SYSTEM, "forked");
  GIVES(tutti_rank(world, &rank), TUTTI_ERROR_SYSTEM, "forked"); /* which the parent has looked up */
}

static void run(int rank) {
  tutti_options options = {.id = &id, .rank = rank, .size = 3, .interrupt = interrupt, .interrupt_argument = &interrupting};
  setenv("TUTTI_SIMD", "sse", 1);
  GIVES(tutti_join(&world, &options), TUTTI_ERROR_ARGUMENT, "TUTTI_SIMD");
  unsetenv("TUTTI_SIMD"); /* now that Go has its own copy of the environment */
  OK(tutti_join(&world, &options));
  int number, size;
  CHECK(tutti_rank(world, &number) == TUTTI_OK && number == rank && tutti_size(world, &size) == TUTTI_OK && size == 3);
  in_processes(1, after_a_late_fork);
  collectives(world, rank);
  transfers(world, rank);
  if (getenv("TEST_DEADLOCK")) deadlock(world, rank);
  failures(world, rank);
  names(rank);
  OK(tutti_close(world));
}

int main(void) {
  OK(tutti_new_id(&id) || tutti_new_id(&second_id));
  in_processes(3, run);
}
