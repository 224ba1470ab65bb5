// Runs a kernel on the CPU, one launch at a time, with a fiber for each thread of a block.
//
// A warp goes as far as it can before the next one starts, and blocks differ in the order of their warps, so a
// missing barrier shows. A launch fails if it touches memory outside an allocation or out of alignment, or if
// the threads of a warp or a block do not all come to the same collective instruction or barrier.
#pragma once

#include <setjmp.h>
#include <stdio.h>
#include <string.h>
#include <ucontext.h>

#include "../src/words.cuh"

struct Index {
  u32 x, y;
};

static Index threadIdx, blockIdx, blockDim, gridDim;

struct Kernel {
  static inline const Kernel* latest;

  const char* name;
  u32 mostThreads, paramBytes;
  void (*body)(const void* params);
  const Kernel* earlier = latest;

  Kernel(const char* n, u32 threads, u32 nbytes, void (*b)(const void*)) : name(n), mostThreads(threads), paramBytes(nbytes), body(b) { latest = this; }
};

struct Allocation {
  u64 address, nbytes;
  char* memory;
};

struct Thread {
  enum State { unborn, collective, barrier, ended } state;
  u32 line;  // where it waits
  void (*act)(Thread* lanes);
  u32 in[6], out[16];
  jmp_buf place;
};

constexpr u32 mostThreads = 1024;

static Thread threads[mostThreads], *running;
static jmp_buf scheduler, abandon;
static char problem[200];
static const Kernel* kernel;
static const void* parameter;
static const Allocation *allocations, *allocationsEnd, *recent;

[[noreturn]] static void fail(const char* what, u64 figure) {
  snprintf(problem, sizeof problem, "block (%u, %u), thread %u: %s %llu", blockIdx.x, blockIdx.y, threadIdx.x, what, figure);
  _longjmp(abandon, 1);
}

__attribute__((noinline)) static char* reach(u64 address, u64 nbytes) {
  if (address % nbytes != 0) fail("a misaligned access at", address);
  const auto holds = [&](const Allocation* a) { return address - a->address < a->nbytes && address + nbytes - a->address <= a->nbytes; };
  if (!holds(recent)) {
    for (recent = allocations; recent < allocationsEnd && !holds(recent);) recent++;
    if (recent == allocationsEnd) fail("an access outside every allocation at", address);
  }
  return recent->memory + (address - recent->address);
}

__attribute__((noinline)) static void await(Thread::State state, u32 line, void (*act)(Thread*)) {
  running->state = state, running->line = line, running->act = act;
  if (!_setjmp(running->place)) _longjmp(scheduler, 1);
}

static void live() {
  for (;;) {
    kernel->body(parameter);
    await(Thread::ended, 0, nullptr);
  }
}

// Contexts only start the fibers, since switching them takes a system call.
__attribute__((noinline)) static void resume(u32 thread) {
  alignas(64) static char stacks[mostThreads][32 << 10];
  static ucontext_t start;
  running = &threads[threadIdx.x = thread];
  if (_setjmp(scheduler)) return;
  if (running->state != Thread::unborn) _longjmp(running->place, 1);
  getcontext(&start);
  start.uc_stack.ss_sp = stacks[threadIdx.x];
  start.uc_stack.ss_size = sizeof stacks[0] - 64 * (threadIdx.x % 64);  // or all would compete for the same cache sets
  makecontext(&start, live, 0);
  setcontext(&start);
}

static void requireAlike(const Thread* first, u32 count) {
  for (const Thread* t = first; t < first + count; t++) {
    if (t->state != first->state || t->line != first->line || t->act != first->act) fail("threads diverge at line", t->line ? t->line : first->line);
  }
}

static void runBlock(bool backwards) {
  const u32 warps = blockDim.x / 32;
  do {
    for (u32 i = 0; i < warps; i++) {
      const u32 first = 32 * (backwards ? warps - 1 - i : i);
      for (;;) {
        for (u32 lane = 0; lane < 32; lane++) resume(first + (backwards ? 31 - lane : lane));
        requireAlike(&threads[first], 32);
        if (threads[first].state != Thread::collective) break;
        threads[first].act(&threads[first]);
      }
    }
    requireAlike(threads, blockDim.x);
  } while (threads[0].state == Thread::barrier);
}

// launch returns what went wrong, or nothing. The shape is blocks, rows and threads.
extern "C" const char* launch(const char* name, const u64* shape, const void* params, u64 paramBytes, const Allocation* list, u64 count) {
  static u32 launches;
  for (kernel = Kernel::latest; kernel && strcmp(kernel->name, name) != 0;) kernel = kernel->earlier;
  if (!kernel) return "there is no such kernel";
  if (paramBytes != kernel->paramBytes) return "the parameter has another size";
  if (shape[2] > kernel->mostThreads || shape[2] % 32 != 0) return "the block is beyond the launch bounds, or has part of a warp";
  gridDim = {u32(shape[0]), u32(shape[1])}, blockDim = {u32(shape[2]), 1};
  parameter = params, allocations = recent = list, allocationsEnd = list + count, launches++;
  if (_setjmp(abandon)) {
    for (Thread& t : threads) t.state = Thread::unborn;
    return problem;
  }
  for (blockIdx.y = 0; blockIdx.y < gridDim.y; blockIdx.y++) {
    for (blockIdx.x = 0; blockIdx.x < gridDim.x; blockIdx.x++) runBlock((blockIdx.x + launches / 2) % 2);
  }
  return "";
}
