#define _GNU_SOURCE
#include "loader.h"

#include <dlfcn.h>
#include <errno.h>
#include <limits.h>
#include <pthread.h>
#include <signal.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/random.h>
#include <unistd.h>

__thread caller this_caller;

static char directory[PATH_MAX];
static pthread_once_t once = PTHREAD_ONCE_INIT;
static void *core;
static const int *forked;
static char load_error[1024];

int fail(int code, const char *format, ...) {
  va_list arguments;
  va_start(arguments, format);
  vsnprintf(this_caller.error, sizeof this_caller.error, format, arguments);
  va_end(arguments);
  return code;
}

/* The library may have been named by a link, or by a path relative to a directory that the program leaves. */
__attribute__((constructor)) static void find_directory(void) {
  int saved = errno;
  Dl_info self;
  if (dladdr(directory, &self) && realpath(self.dli_fname, directory)) *strrchr(directory, '/') = '\0';
  errno = saved;
}

static void load(void) {
  char path[PATH_MAX + 32];
  snprintf(path, sizeof path, "%s/tutti/libtutti-core.so", directory);
  if (access(path, F_OK) != 0) snprintf(path, sizeof path, "%s/libtutti-core.so", directory);

  /* Go's threads inherit this mask, so the program's signals go to its own threads, as it expects. */
  sigset_t all, before;
  sigfillset(&all);
  pthread_sigmask(SIG_SETMASK, &all, &before);
  core = dlopen(path, RTLD_NOW | RTLD_LOCAL);
  pthread_sigmask(SIG_SETMASK, &before, NULL);
  if (core) forked = dlsym(core, "core_forked");
  if (!forked) snprintf(load_error, sizeof load_error, "%s", dlerror());
}

void *find_in_core(void *_Atomic *cache, const char *name) {
  void *function = *cache;
  if (!function) pthread_once(&once, load);
  if (forked && *forked) {
    fail(0, "tutti: this process was forked from one that had already used Tutti, whose threads a fork does not copy; "
            "fork before the first communicator, or start the process afresh (in Python, with the \"spawn\" method)");
    return NULL;
  }
  if (!function && forked) function = *cache = dlsym(core, name);
  if (!function) {
    fail(0, "tutti: the library's core did not load: %s; keep the files that `tutti build` made together",
         forked ? "it is of another version" : load_error);
  }
  return function;
}

int make_id(tutti_id *id, const char *text) {
  static const char stamp[12] = "tutti-id\1\0\0"; /* as in internal/bootstrap/id.go */
  char *rest = id->bytes + sizeof stamp;
  const size_t room = sizeof id->bytes - sizeof stamp;
  memset(id, 0, sizeof *id);
  memcpy(id->bytes, stamp, sizeof stamp);
  if (text) {
    for (size_t i = 0; text[i]; i++) rest[i % room] = (char)(31 * rest[i % room] + text[i]);
    return 0;
  }
  ssize_t got;
  do got = getrandom(rest, room, 0);
  while (got < 0 && errno == EINTR);
  return got == (ssize_t)room ? 0 : fail(-1, "tutti: no random bytes for an id: %s", strerror(errno));
}
