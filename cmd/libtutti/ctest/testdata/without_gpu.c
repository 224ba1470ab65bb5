/* What a program that was compiled with NCCL's header gets from the drop-in where there is no GPU. */
#include <dirent.h>
#include <nccl.h>
#include <pthread.h>
#define LAST_ERROR ncclGetLastError(NULL)
#include "check.h"

ncclResult_t ncclDevCommCreate(ncclComm_t, const void *requirements, void *created);

static ncclUniqueId id;

static int count_threads(void) {
  DIR *tasks = opendir("/proc/self/task");
  int count = -2;
  while (readdir(tasks)) count++;
  closedir(tasks);
  return count;
}

static void *on_another_thread(void *words) {
  CHECK(strstr(LAST_ERROR, words));
  GIVES(ncclGroupEnd(), ncclInvalidUsage, "has not started");
  return NULL;
}

static void forked_late(int rank) {
  ncclComm_t comm;
  GIVES(ncclCommInitRank(&comm, 1, id, rank), ncclSystemError, "forked");
}

static void forked_early(int rank) {
  ncclComm_t comm;
  ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
  GIVES(ncclCommInitRankConfig(&comm, 1, id, rank, &config), ncclUnhandledCudaError, "tutti: ");
  CHECK(comm == NULL);
  config.graphUsageMode = 9;
  GIVES(ncclCommInitRankConfig(&comm, 1, id, rank, &config), ncclInvalidArgument, "graphUsageMode cannot be 9");
  GIVES(ncclCommInitRankScalable(&comm, 2, 5, 1, &id, NULL), ncclInvalidArgument, "no rank 5 of 2");

  OK(ncclGroupStart());
  OK(ncclGroupStart());
  GIVES(ncclAllReduce(NULL, NULL, 1, ncclFloat, ncclSum, NULL, NULL), ncclInvalidArgument, "the communicator is NULL");
  pthread_t thread;
  OK(pthread_create(&thread, NULL, on_another_thread, "the communicator is NULL") || pthread_join(thread, NULL));
  OK(ncclGroupEnd());
  GIVES(ncclGroupEnd(), ncclInvalidArgument, "the communicator is NULL");
  in_processes(1, forked_late);
}

int main(void) {
  int version;
  CHECK(ncclGetVersion(&version) == ncclSuccess && version >= NCCL_VERSION(2, 30, 0));
  CHECK(strcmp(ncclGetErrorString(ncclSuccess), "no error") == 0);
  CHECK(strstr(ncclGetErrorString(ncclRemoteError), "remote process exited"));
  CHECK(strstr(ncclGetErrorString(ncclTimeout), "timeout"));
  CHECK(strstr(ncclGetErrorString(ncclNumResults), "unknown"));
  GIVES(ncclGetUniqueId(NULL), ncclInvalidArgument, "NULL");
  GIVES(ncclDevCommCreate(NULL, NULL, NULL), ncclInvalidUsage, "kernel-side API is not offered");
  OK(ncclCommDestroy(NULL));

  ncclSimInfo_t estimate = NCCL_SIM_INFO_INITIALIZER;
  OK(ncclGroupStart());
  CHECK(ncclGroupSimulateEnd(&estimate) == ncclSuccess && estimate.estimatedTime == 0);

  ncclUniqueId other;
  OK(ncclGetUniqueId(&id) || pncclGetUniqueId(&other));
  CHECK(memcmp(&id, &other, sizeof id) != 0);
  setenv("NCCL_COMM_ID", "127.0.0.1:1", 1);
  OK(ncclGetUniqueId(&id) || ncclGetUniqueId(&other));
  CHECK(memcmp(&id, &other, sizeof id) == 0);

  CHECK(count_threads() == 1); /* nothing so far has needed Go */
  in_processes(1, forked_early);
}
