#define _GNU_SOURCE
#include "core.h"

#include <dlfcn.h>
#include <pthread.h>
#include <unistd.h>

int core_forked;

static void note_fork(void) { core_forked = 1; }

__attribute__((constructor)) static void watch_for_forks(void) { pthread_atfork(NULL, NULL, note_fork); }

/* The shims load this library by its real path, so that holds whatever the directory is later. */
const char *core_path(void) {
  Dl_info self;
  return dladdr(&core_forked, &self) ? self.dli_fname : "";
}

char **core_environ(void) { return environ; }

int core_interrupt(uintptr_t handler, uintptr_t argument) { return ((int (*)(void *))handler)((void *)argument); }
