/* Calls the drop-in through NCCL's own header, and tutti.h beside it, on a GPU. The semantics are
 * tested in Go; this shows that every argument arrives. */
#include <nccl.h>
#include <pthread.h>
#include <tutti.h>
#define LAST_ERROR ncclGetLastError(NULL)
#include "check.h"

enum { size = 3 };
static ncclUniqueId world_id, grown_id, thread_id;
static tutti_id own_id;
static __thread cudaStream_t stream;

static int *put(int a, int b, int c) {
  int *memory;
  OK(ncclMemAlloc((void **)&memory, 3 * sizeof(int)));
  OK(cudaMemcpyAsync(memory, (int[]){a, b, c}, 3 * sizeof(int), cudaMemcpyHostToDevice, stream) || cudaStreamSynchronize(stream));
  return memory;
}

static int holds(const int *memory, int a, int b, int c) {
  int got[3];
  OK(cudaMemcpyAsync(got, memory, sizeof got, cudaMemcpyDeviceToHost, stream) || cudaStreamSynchronize(stream));
  return got[0] == a && got[1] == b && got[2] == c;
}

static void collectives(ncclComm_t comm, int rank) {
  int *src = put(10 * rank, 10 * rank + 1, 10 * rank + 2), *dst = put(0, 0, 0);
  CHECK(!ncclAllReduce(src, dst, 3, ncclInt, ncclMax, comm, stream) && holds(dst, 20, 21, 22));
  CHECK(!ncclReduce(src, dst, 3, ncclInt, ncclAvg, 2, comm, stream) && (rank != 2 || holds(dst, 10, 11, 12)));
  CHECK(!ncclAllGather(src, dst, 1, ncclInt, comm, stream) && holds(dst, 0, 10, 20));
  CHECK(!ncclReduceScatter(src, dst, 1, ncclInt, ncclMin, comm, stream) && holds(dst, rank, 10, 20));
  CHECK(!ncclScatter(src, dst, 1, ncclInt, 2, comm, stream) && holds(dst, 20 + rank, 10, 20));
  CHECK(!ncclGather(src + 1, dst, 1, ncclInt, 1, comm, stream) && (rank != 1 || holds(dst, 1, 11, 21)));
  CHECK(!ncclBcast(dst, 3, ncclInt, 1, comm, stream) && holds(dst, 1, 11, 21));
  CHECK(!ncclAlltoAll(src, dst, 1, ncclInt, comm, stream) && holds(dst, rank, 10 + rank, 20 + rank));
  CHECK(!ncclBroadcast(src, dst, 3, ncclInt, 2, comm, stream) && holds(dst, 20, 21, 22));
  OK(ncclGroupStart());
  OK(ncclRecv(dst, 1, ncclInt, (rank + 1) % size, comm, stream) || ncclSend(src, 1, ncclInt, (rank + 2) % size, comm, stream));
  CHECK(!ncclGroupEnd() && holds(dst, 10 * ((rank + 1) % size), 21, 22));

  ncclRedOp_t op;
  OK(ncclRedOpCreatePreMulSum(&op, &rank, ncclInt, ncclScalarHostImmediate, comm));
  CHECK(!ncclAllReduce(src, dst, 3, ncclInt, op, comm, stream) && !ncclRedOpDestroy(op, comm) && holds(dst, 50, 53, 56));
  OK(ncclRedOpCreatePreMulSum(&op, src, ncclInt, ncclScalarDevice, comm));
  CHECK(!ncclAllReduce(src, dst, 3, ncclInt, op, comm, stream) && !ncclRedOpDestroy(op, comm) && holds(dst, 500, 530, 560));

  ncclSimInfo_t estimate = NCCL_SIM_INFO_INITIALIZER;
  OK(ncclGroupStart() || ncclAllReduce(src, dst, 3, ncclInt, ncclSum, comm, stream) || ncclGroupSimulateEnd(&estimate));
  CHECK(estimate.estimatedTime > 0 && holds(dst, 500, 530, 560));
}

static void graph(ncclComm_t comm) {
  int *x = put(1, 2, 3);
  cudaGraph_t captured;
  cudaGraphExec_t runnable;
  OK(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
  OK(ncclAllReduce(x, x, 3, ncclInt, ncclSum, comm, stream));
  OK(cudaStreamEndCapture(stream, &captured) || cudaGraphInstantiate(&runnable, captured, 0));
  CHECK(!cudaGraphLaunch(runnable, stream) && !cudaGraphLaunch(runnable, stream) && holds(x, 9, 18, 27));
  OK(cudaGraphExecDestroy(runnable) || cudaGraphDestroy(captured) || ncclMemFree(x));
}

static void windows(ncclComm_t comm, int rank) {
  int *inbox = put(0, 0, 0), *src = put(rank, 0, 0), next = (rank + 1) % size, previous = (rank + 2) % size;
  void *handle, *address;
  ncclWindow_t window;
  OK(ncclCommRegister(comm, src, sizeof(int), &handle));
  OK(ncclCommWindowRegister(comm, inbox, 3 * sizeof(int), &window, NCCL_WIN_COLL_SYMMETRIC));
  CHECK(!ncclWinGetUserPtr(comm, window, &address) && address == inbox);
  OK(ncclPutSignal(src, 1, ncclInt, next, window, 2 * sizeof(int), 0, 0, 0, comm, stream) || ncclSignal(next, 0, 0, 0, comm, stream));
  CHECK(!ncclWaitSignal(1, &(ncclWaitSignalDesc_t){.opCnt = 2, .peer = previous}, comm, stream) && holds(inbox, 0, 0, previous));
  OK(ncclCommWindowDeregister(comm, window) || ncclCommDeregister(comm, handle));
}

static void expect_place(ncclComm_t comm, int rank, int count) {
  int got[3] = {-1, -1, -1};
  OK(ncclCommUserRank(comm, got) || ncclCommCount(comm, got + 1) || ncclCommCuDevice(comm, got + 2));
  CHECK(got[0] == rank && got[1] == count && got[2] == 0);
}

static void relatives(ncclComm_t comm, int rank) {
  ncclComm_t child, smaller, larger;
  ncclUniqueId unused;
  uint64_t suspended;
  OK(ncclCommSplit(comm, rank % 2, -rank, &child, NULL));
  expect_place(child, rank == 0, 2 - rank % 2);
  OK(ncclCommSuspend(child, NCCL_SUSPEND_MEM) || ncclCommMemStats(child, ncclStatGpuMemSuspended, &suspended) || ncclCommResume(child));
  CHECK(suspended == 1);
  OK(ncclCommGetUniqueId(child, &unused) || ncclCommFinalize(child) || ncclCommDestroy(child));
  if (rank > 0) {
    OK(ncclCommShrink(comm, (int[]){0}, 1, &smaller, NULL, NCCL_SHRINK_DEFAULT));
    expect_place(smaller, rank - 1, 2);
    OK(ncclCommGrow(smaller, size, rank == 1 ? &grown_id : NULL, -1, &larger, NULL));
    OK(ncclCommRevoke(smaller, NCCL_REVOKE_DEFAULT) || ncclCommDestroy(smaller));
  } else {
    OK(ncclCommGrow(NULL, size, &grown_id, 2, &larger, NULL));
  }
  expect_place(larger, (rank + 2) % size, size);

  int *x = put(1, 1, 1);
  ncclResult_t state = ncclAllReduce(x, x, 1 + (rank == 0), ncclInt, ncclSum, larger, stream);
  while (state == ncclSuccess) OK(ncclCommGetAsyncError(larger, &state));
  GIVES(state, ncclInvalidUsage, "rank 0 gave 2 elements"); /* its number in the first communicator */
  CHECK(!ncclCommAbort(larger) && holds(x, 1, 1, 1));
}

static void own_interface(int rank) {
  tutti_comm *comm;
  int *x = put(rank, 1, 2);
  tutti_buffer buffer = tutti_gpu(x, 3, TUTTI_INT32, 0);
  OK(tutti_join(&comm, &(tutti_options){.id = &own_id, .rank = rank, .size = size}));
  OK(tutti_run(comm, &(tutti_call){.operation = TUTTI_ALL_REDUCE, .dst = buffer, .src = buffer, .stream = stream}, 1));
  CHECK(!tutti_sync(comm, stream) && holds(x, 3, 3, 6) && !tutti_close(comm));
}

static void in_a_process(int rank) {
  ncclComm_t comm;
  ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
  OK(cudaSetDevice(0) || cudaStreamCreate(&stream));
  OK(ncclCommInitRankScalable(&comm, size, rank, 1, &world_id, &config));
  collectives(comm, rank);
  graph(comm);
  windows(comm, rank);
  relatives(comm, rank);
  own_interface(rank);
  stream = NULL;
  collectives(comm, rank); /* and leaves without destroying it */
}

static void *in_a_thread(void *rank) {
  ncclComm_t comm;
  stream = cudaStreamPerThread;
  OK(ncclCommInitRank(&comm, size, thread_id, (intptr_t)rank));
  collectives(comm, (intptr_t)rank);
  OK(ncclCommDestroy(comm));
  return NULL;
}

static void in_one_thread(void) {
  ncclComm_t comms[size];
  int *x[size];
  OK(ncclCommInitAll(comms, size, (int[]){0, 0, 0}) || ncclGroupStart());
  for (int rank = 0; rank < size; rank++) {
    x[rank] = put(rank, 1, 2);
    OK(ncclAllReduce(x[rank], x[rank], 3, ncclInt, ncclSum, comms[rank], stream));
  }
  OK(ncclGroupEnd());
  for (int rank = 0; rank < size; rank++) CHECK(holds(x[rank], 3, 3, 6) && !ncclCommDestroy(comms[rank]));
}

int main(void) {
  OK(ncclGetUniqueId(&world_id) || ncclGetUniqueId(&grown_id) || ncclGetUniqueId(&thread_id) || tutti_new_id(&own_id));
  in_processes(size, in_a_process);
  pthread_t threads[size];
  for (intptr_t rank = 0; rank < size; rank++) OK(pthread_create(&threads[rank], NULL, in_a_thread, (void *)rank));
  for (int rank = 0; rank < size; rank++) OK(pthread_join(threads[rank], NULL));
  in_one_thread();
}
