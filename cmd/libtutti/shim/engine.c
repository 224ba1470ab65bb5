/* tutti-gpu-engine: a process for the GPU engine. A Go program starts itself again for that; a
 * library cannot. The engine takes over while the core starts, and exits when its work is done. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <limits.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

int main(void) {
  sigset_t none;
  sigemptyset(&none);
  sigprocmask(SIG_SETMASK, &none, NULL); /* the thread that started this one blocks them all */

  char path[PATH_MAX + 32];
  if (!realpath("/proc/self/exe", path)) {
    perror("tutti-gpu-engine: /proc/self/exe");
    return 1;
  }
  strcpy(strrchr(path, '/'), "/libtutti-core.so");
  void *core = dlopen(path, RTLD_NOW);
  void (*await_start)(void) = core ? dlsym(core, "core_await_start") : NULL;
  if (!await_start) {
    fprintf(stderr, "tutti-gpu-engine: %s\n", dlerror());
    return 1;
  }
  await_start();
  fputs("tutti-gpu-engine: this program is for Tutti's libraries to start\n", stderr);
  return 2;
}
