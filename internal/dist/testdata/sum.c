/* A user's C program: it sums RANK + 1 over the ranks, and says which NCCL was preloaded. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdio.h>
#include <tutti.h>

int main(void) {
  tutti_comm *comm;
  int rank = 0;
  int32_t value = 0;
  tutti_call sum = {.operation = TUTTI_ALL_REDUCE};
  sum.dst = sum.src = tutti_host(&value, 1, TUTTI_INT32);
  if (tutti_join(&comm, NULL) || tutti_rank(comm, &rank) || (value = rank + 1, tutti_run(comm, &sum, 1)) || tutti_close(comm)) {
    fprintf(stderr, "%s\n", tutti_last_error());
    return 1;
  }
  printf("sum %d\n", value);

  /* This call needs the drop-in to find its core, which looks for a GPU. */
  int (*init_all)(void **, int, const int *) = (int (*)(void **, int, const int *))dlsym(RTLD_DEFAULT, "ncclCommInitAll");
  const char *(*last_error)(void *) = (const char *(*)(void *))dlsym(RTLD_DEFAULT, "ncclGetLastError");
  Dl_info library;
  void *nccl;
  if (!init_all || !last_error || !dladdr((void *)init_all, &library)) return 2;
  printf("preloaded %s\n", library.dli_fname);
  if (init_all(&nccl, 1, NULL)) printf("without a GPU: %s\n", last_error(NULL));
  return 0;
}
