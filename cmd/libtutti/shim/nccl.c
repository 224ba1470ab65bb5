/* libnccl.so.2: NCCL's host interface. Its handles, streams and GPU addresses are passed as
 * uintptr_t and its enums as int, which is the same to a caller and needs no header of NVIDIA's. */
#include <pthread.h>
#include <stdlib.h>
#include <string.h>

#include "loader.h"

/* The release whose host interface this is. Programs choose their features by it. */
enum { version_code = 23007 };

enum { success, cuda_error, system_error, internal_error, invalid_argument, invalid_usage, remote_error, in_progress };

/* Every function has a twin, which profilers call from their replacement of it. */
#define API(type, name, ...)                                           \
  EXPORT type name(__VA_ARGS__);                                       \
  EXPORT type p##name(__VA_ARGS__) __attribute__((alias(#name)));      \
  type name(__VA_ARGS__)

/* ---- Errors ---- */

/* NCCL keeps one text for the process: PyTorch may ask on another thread than the one that failed. */
static char last_error[sizeof this_caller.error];
static pthread_mutex_t last_error_lock = PTHREAD_MUTEX_INITIALIZER;

static void lock(void) { pthread_mutex_lock(&last_error_lock); }
static void unlock(void) { pthread_mutex_unlock(&last_error_lock); }
__attribute__((constructor)) static void guard_forks(void) { pthread_atfork(lock, unlock, unlock); }

static int published(int result) {
  if (result != success && result != in_progress) {
    lock();
    strcpy(last_error, this_caller.error);
    unlock();
  }
  return result;
}

#define CORE(...) published(CALL_CORE(system_error, __VA_ARGS__))
#define REFUSE(result, format, ...) published(fail(result, "tutti: %s: " format, __func__, ##__VA_ARGS__))
#define REQUIRE(pointer) \
  if (!(pointer)) return REFUSE(invalid_argument, #pointer " is NULL")

API(const char *, ncclGetLastError, uintptr_t comm) {
  (void)comm;
  lock();
  strcpy(this_caller.error, last_error);
  unlock();
  return this_caller.error;
}

API(const char *, ncclGetErrorString, int result) {
  static const char *const texts[] = {
      "no error",
      "unhandled cuda error (ncclGetLastError has Tutti's explanation)",
      "unhandled system error (ncclGetLastError has Tutti's explanation)",
      "internal error (ncclGetLastError has Tutti's explanation)",
      "invalid argument (ncclGetLastError has Tutti's explanation)",
      "invalid usage (ncclGetLastError has Tutti's explanation)",
      "remote process exited or left (ncclGetLastError has Tutti's explanation)",
      "NCCL operation in progress",
      "timeout (ncclGetLastError has Tutti's explanation)",
  };
  return (size_t)result < sizeof texts / sizeof *texts ? texts[result] : "unknown result code";
}

API(int, ncclCommGetAsyncError, uintptr_t comm, int *state) {
  REQUIRE(state);
  int result = CORE(core_nccl_async_error, comm, state);
  if (result == success) published(*state);
  return result;
}

/* ---- Communicators ---- */

API(int, ncclGetVersion, int *version) {
  REQUIRE(version);
  *version = version_code;
  return success;
}

API(int, ncclGetUniqueId, tutti_id *id) {
  REQUIRE(id);
  const char *fixed = getenv("NCCL_COMM_ID"); /* with which every rank makes the same id itself */
  return published(make_id(id, fixed && *fixed ? fixed : NULL) == 0 ? success : system_error);
}

API(int, ncclCommInitRankConfig, uintptr_t *comm, int size, tutti_id id, int rank, void *config) {
  return CORE(core_nccl_init, comm, size, &id, rank, config);
}

API(int, ncclCommInitRank, uintptr_t *comm, int size, tutti_id id, int rank) {
  return CORE(core_nccl_init, comm, size, &id, rank, NULL);
}

API(int, ncclCommInitRankScalable, uintptr_t *comm, int size, int rank, int count, tutti_id *ids, void *config) {
  REQUIRE(ids);
  if (count < 1) return REFUSE(invalid_argument, "it needs one id or more, not %d", count);
  return CORE(core_nccl_init, comm, size, ids, rank, config); /* one meeting point is enough */
}

API(int, ncclCommInitAll, uintptr_t *comms, int count, int32_t *devices) {
  REQUIRE(comms);
  return CORE(core_nccl_init_all, comms, count, devices);
}

API(int, ncclCommSplit, uintptr_t comm, int color, int key, uintptr_t *child, void *config) {
  return CORE(core_nccl_split, comm, color, key, child, config);
}

API(int, ncclCommShrink, uintptr_t comm, int32_t *excluded, int count, uintptr_t *child, void *config, int flags) {
  REQUIRE(excluded);
  return CORE(core_nccl_shrink, comm, excluded, count, child, config, flags);
}

API(int, ncclCommGetUniqueId, uintptr_t comm, tutti_id *id) {
  REQUIRE(id);
  int result = CORE(core_nccl_place, comm, NULL, NULL, NULL);
  return result != success ? result : published(make_id(id, NULL) == 0 ? success : system_error);
}

API(int, ncclCommGrow, uintptr_t comm, int size, tutti_id *id, int rank, uintptr_t *child, void *config) {
  return CORE(core_nccl_grow, comm, size, id, rank, child, config);
}

API(int, ncclCommFinalize, uintptr_t comm) { return comm ? CORE(core_nccl_finalize, comm) : success; }
API(int, ncclCommDestroy, uintptr_t comm) { return comm ? CORE(core_nccl_destroy, comm) : success; }
API(int, ncclCommAbort, uintptr_t comm) { return comm ? CORE(core_nccl_abort, comm) : success; }
API(int, ncclCommRevoke, uintptr_t comm, int flags) { return CORE(core_nccl_revoke, comm, flags); }
API(int, ncclCommSuspend, uintptr_t comm, int flags) { return CORE(core_nccl_suspend, comm, flags); }
API(int, ncclCommResume, uintptr_t comm) { return CORE(core_nccl_resume, comm); }

API(int, ncclCommMemStats, uintptr_t comm, int stat, uint64_t *value) {
  REQUIRE(value);
  return CORE(core_nccl_memory_stat, comm, stat, value);
}

API(int, ncclCommUserRank, uintptr_t comm, int *rank) {
  REQUIRE(rank);
  return CORE(core_nccl_place, comm, rank, NULL, NULL);
}

API(int, ncclCommCount, uintptr_t comm, int *count) {
  REQUIRE(count);
  return CORE(core_nccl_place, comm, NULL, count, NULL);
}

API(int, ncclCommCuDevice, uintptr_t comm, int *device) {
  REQUIRE(device);
  return CORE(core_nccl_place, comm, NULL, NULL, device);
}

/* ---- Groups ---- */

API(int, ncclGroupStart, void) {
  this_caller.depth++;
  return success;
}

static int end_group(float *estimate) {
  if (this_caller.depth == 0) return published(fail(invalid_usage, "tutti: a group was ended that this thread has not started"));
  if (--this_caller.depth > 0 || this_caller.group == 0) return success;
  return CORE(core_nccl_group_end, estimate);
}

API(int, ncclGroupEnd, void) { return end_group(NULL); }

typedef struct {
  size_t size;
  unsigned magic, version;
  float micros;
} sim_info;

API(int, ncclGroupSimulateEnd, sim_info *info) {
  float micros = 0;
  int result = end_group(&micros);
  REQUIRE(info);
  if (info->size < sizeof *info || info->magic != 0x74685283) return REFUSE(invalid_argument, "start from NCCL_SIM_INFO_INITIALIZER");
  info->micros = micros;
  return result;
}

/* ---- Calls ---- */

#define ELEMENTS size_t count, int type
#define ON uintptr_t comm, uintptr_t stream
#define CALL(operation, send, recv, op, peer) CORE(core_nccl_call, operation, send, recv, count, type, op, peer, comm, stream)

API(int, ncclAllReduce, uintptr_t send, uintptr_t recv, ELEMENTS, int op, ON) { return CALL(TUTTI_ALL_REDUCE, send, recv, op, 0); }
API(int, ncclReduce, uintptr_t send, uintptr_t recv, ELEMENTS, int op, int root, ON) { return CALL(TUTTI_REDUCE, send, recv, op, root); }
API(int, ncclReduceScatter, uintptr_t send, uintptr_t recv, ELEMENTS, int op, ON) { return CALL(TUTTI_REDUCE_SCATTER, send, recv, op, 0); }
API(int, ncclBroadcast, uintptr_t send, uintptr_t recv, ELEMENTS, int root, ON) { return CALL(TUTTI_BROADCAST, send, recv, 0, root); }
API(int, ncclBcast, uintptr_t buffer, ELEMENTS, int root, ON) { return CALL(TUTTI_BROADCAST, buffer, buffer, 0, root); }
API(int, ncclAllGather, uintptr_t send, uintptr_t recv, ELEMENTS, ON) { return CALL(TUTTI_ALL_GATHER, send, recv, 0, 0); }
API(int, ncclAlltoAll, uintptr_t send, uintptr_t recv, ELEMENTS, ON) { return CALL(TUTTI_ALL_TO_ALL, send, recv, 0, 0); }
API(int, ncclGather, uintptr_t send, uintptr_t recv, ELEMENTS, int root, ON) { return CALL(TUTTI_GATHER, send, recv, 0, root); }
API(int, ncclScatter, uintptr_t send, uintptr_t recv, ELEMENTS, int root, ON) { return CALL(TUTTI_SCATTER, send, recv, 0, root); }
API(int, ncclSend, uintptr_t send, ELEMENTS, int peer, ON) { return CALL(TUTTI_SEND, send, 0, 0, peer); }
API(int, ncclRecv, uintptr_t recv, ELEMENTS, int peer, ON) { return CALL(TUTTI_RECV, 0, recv, 0, peer); }

API(int, ncclRedOpCreatePreMulSum, int32_t *op, uintptr_t scalar, int type, int residence, uintptr_t comm) {
  REQUIRE(op);
  return CORE(core_nccl_create_op, op, scalar, type, residence, comm);
}

API(int, ncclRedOpDestroy, int op, uintptr_t comm) { return CORE(core_nccl_destroy_op, op, comm); }

/* ---- Memory, windows and one-sided calls ---- */

API(int, ncclMemAlloc, uintptr_t *address, size_t bytes) {
  REQUIRE(address);
  return CORE(core_nccl_alloc, address, bytes);
}

API(int, ncclMemFree, uintptr_t address) { return address ? CORE(core_nccl_free, address) : success; }

API(int, ncclCommRegister, uintptr_t comm, uintptr_t address, size_t bytes, uintptr_t *handle) {
  REQUIRE(handle);
  return CORE(core_nccl_register, comm, address, bytes, handle);
}

API(int, ncclCommDeregister, uintptr_t comm, uintptr_t handle) { return CORE(core_nccl_deregister, comm, handle); }

API(int, ncclCommWindowRegister, uintptr_t comm, uintptr_t address, size_t bytes, uintptr_t *window, int flags) {
  (void)flags; /* they promise symmetry, which is not needed, or ask for order, which is always kept */
  return CORE(core_nccl_register_window, comm, address, bytes, window);
}

API(int, ncclCommWindowDeregister, uintptr_t comm, uintptr_t window) { return CORE(core_nccl_deregister_window, comm, window); }

API(int, ncclWinGetUserPtr, uintptr_t comm, uintptr_t window, uintptr_t *address) {
  REQUIRE(address);
  return CORE(core_nccl_window_address, comm, window, address);
}

API(int, ncclPutSignal, uintptr_t send, ELEMENTS, int peer, uintptr_t window, size_t offset, int signal, int context, unsigned flags, ON) {
  return CORE(core_nccl_put, send, count, type, peer, window, offset, signal, context, flags, comm, stream);
}

API(int, ncclSignal, int peer, int signal, int context, unsigned flags, ON) {
  return CORE(core_nccl_put, 0, 0, TUTTI_UINT8, peer, 0, 0, signal, context, flags, comm, stream);
}

API(int, ncclWaitSignal, int count, void *waits, ON) {
  REQUIRE(waits);
  return CORE(core_nccl_wait_signals, count, waits, comm, stream);
}

/* ---- What Tutti does not offer. These ignore their arguments, as the calling convention allows. ---- */

#define NO_KERNEL_SIDE "NCCL's kernel-side API is not offered, since no kernel of Tutti waits for another rank; use NCCL for it"
#define NO_TUNING "NCCL's settings and tuning are not offered; `tutti info` lists Tutti's settings"
#define ABSENT(name, why) \
  API(int, name, void) { return REFUSE(invalid_usage, why); }

ABSENT(ncclDevCommCreate, NO_KERNEL_SIDE)
ABSENT(ncclDevCommDestroy, NO_KERNEL_SIDE)
ABSENT(ncclCommQueryProperties, NO_KERNEL_SIDE)
ABSENT(ncclGetPeerDevicePointer, NO_KERNEL_SIDE)
ABSENT(ncclGetLsaDevicePointer, NO_KERNEL_SIDE)
ABSENT(ncclGetLsaMultimemDevicePointer, NO_KERNEL_SIDE)
ABSENT(ncclGetMultimemDevicePointer, NO_KERNEL_SIDE)
ABSENT(ncclGetCftDeviceLeInfo, NO_KERNEL_SIDE)
ABSENT(ncclGetMultimemDeviceLeInfo, NO_KERNEL_SIDE)
ABSENT(ncclGetPeerDeviceLeInfo, NO_KERNEL_SIDE)
ABSENT(ncclGinBarrierCreateRequirement, NO_KERNEL_SIDE)
ABSENT(ncclGinInboxA2ACreateRequirement, NO_KERNEL_SIDE)
ABSENT(ncclGinOutboxCreateRequirement, NO_KERNEL_SIDE)
ABSENT(ncclLLA2ACreateRequirement, NO_KERNEL_SIDE)
ABSENT(ncclLsaBarrierCreateRequirement, NO_KERNEL_SIDE)

/* These have no result code, so they give a team of no ranks, or -1. */
typedef struct {
  int size, rank, stride;
} team;

#define NO_TEAM(name) \
  API(team, name, void) { return REFUSE(invalid_usage, NO_KERNEL_SIDE), (team){0, -1, 0}; }
#define NO_NUMBER(name) \
  API(int, name, void) { return REFUSE(invalid_usage, NO_KERNEL_SIDE), -1; }

NO_TEAM(ncclTeamWorld)
NO_TEAM(ncclTeamLsa)
NO_TEAM(ncclTeamRail)
NO_TEAM(ncclTeamCft)
NO_TEAM(ncclTeamCftMultimem)
NO_NUMBER(ncclTeamRankToLsa)
NO_NUMBER(ncclTeamRankToWorld)
NO_NUMBER(ncclLLA2ACalcSlots)

ABSENT(ncclAllReduceConfig, NO_TUNING)
ABSENT(ncclReduceConfig, NO_TUNING)
ABSENT(ncclReduceScatterConfig, NO_TUNING)
ABSENT(ncclBroadcastConfig, NO_TUNING)
ABSENT(ncclAllGatherConfig, NO_TUNING)
ABSENT(ncclAlltoAllConfig, NO_TUNING)
ABSENT(ncclGatherConfig, NO_TUNING)
ABSENT(ncclScatterConfig, NO_TUNING)
ABSENT(ncclSetEncryption, NO_TUNING)
ABSENT(ncclResetDebugInit, NO_TUNING)
ABSENT(ncclResetDebugInitInternal, NO_TUNING)
ABSENT(ncclParamBind, NO_TUNING)
ABSENT(ncclParamDumpAll, NO_TUNING)
ABSENT(ncclParamGet, NO_TUNING)
ABSENT(ncclParamGetAllParameterKeys, NO_TUNING)
ABSENT(ncclParamGetParameter, NO_TUNING)
ABSENT(ncclParamGetStr, NO_TUNING)
ABSENT(ncclParamGetI8, NO_TUNING)
ABSENT(ncclParamGetI16, NO_TUNING)
ABSENT(ncclParamGetI32, NO_TUNING)
ABSENT(ncclParamGetI64, NO_TUNING)
ABSENT(ncclParamGetU8, NO_TUNING)
ABSENT(ncclParamGetU16, NO_TUNING)
ABSENT(ncclParamGetU32, NO_TUNING)
ABSENT(ncclParamGetU64, NO_TUNING)
