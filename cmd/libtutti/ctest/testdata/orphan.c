/* A rank that is alone on its host dies, and leaves a forked child, such as a data loader's worker. */
#include <tutti.h>
#define LAST_ERROR tutti_last_error()
#include "check.h"

static tutti_id id;
static int lifetime[2]; /* a pipe that ends with the test */

static void run(int rank) {
  tutti_comm *comm;
  const tutti_call barrier = {.operation = TUTTI_BARRIER};
  OK(close(lifetime[1]));
  OK(tutti_join(&comm, &(tutti_options){.id = &id, .rank = rank, .size = 2, .timeout_ms = 20000}));
  OK(tutti_run(comm, &barrier, 1));
  if (rank == 1) {
    char none;
    _exit(fork() == 0 && read(lifetime[0], &none, 1) != 0);
  }
  GIVES(tutti_run(comm, &barrier, 1), TUTTI_ERROR_PEER, "rank 1");
}

int main(void) {
  OK(pipe(lifetime) || tutti_new_id(&id));
  in_processes(2, run);
}
