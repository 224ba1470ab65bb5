#define _GNU_SOURCE
#include "loader.h"

#include <dlfcn.h>
#include <errno.h>
#include <ifaddrs.h>
#include <limits.h>
#include <netinet/in.h>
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
  this_caller.peer = 0;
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

/* The layout of an id, as in internal/bootstrap/id.go. */
enum { id_ipv4 = 12, id_ipv6 = id_ipv4 + 10 * 4, id_random = id_ipv6 + 2 * 16 };

/* Ranks on other machines look for rank 0 at these. Without them, the id serves one machine. */
static void add_addresses(tutti_id *id) {
  struct ifaddrs *all;
  if (getifaddrs(&all) != 0) return;
  size_t v4 = id_ipv4, v6 = id_ipv6;
  for (const struct ifaddrs *one = all; one; one = one->ifa_next) {
    const int family = one->ifa_addr ? one->ifa_addr->sa_family : AF_UNSPEC;
    if (family == AF_INET && v4 < id_ipv6) {
      const unsigned char *address = (const unsigned char *)&((const struct sockaddr_in *)one->ifa_addr)->sin_addr;
      if (address[0] == 127 || (address[0] == 169 && address[1] == 254)) continue; /* loopback, link-local */
      memcpy(id->bytes + v4, address, 4);
      v4 += 4;
    } else if (family == AF_INET6 && v6 < id_random) {
      const struct in6_addr *address = &((const struct sockaddr_in6 *)one->ifa_addr)->sin6_addr;
      if (IN6_IS_ADDR_LOOPBACK(address) || IN6_IS_ADDR_LINKLOCAL(address)) continue;
      memcpy(id->bytes + v6, address, 16);
      v6 += 16;
    }
  }
  freeifaddrs(all);
}

int make_id(tutti_id *id, const char *text) {
  static const char stamp[id_ipv4] = "tutti-id\3\0\0";
  char *rest = id->bytes + id_random;
  const size_t room = sizeof id->bytes - id_random;
  memset(id, 0, sizeof *id);
  memcpy(id->bytes, stamp, sizeof stamp);
  if (text) {
    for (size_t i = 0; text[i]; i++) rest[i % room] = (char)(31 * rest[i % room] + text[i]);
    return 0;
  }
  add_addresses(id);
  ssize_t got;
  do got = getrandom(rest, room, 0);
  while (got < 0 && errno == EINTR);
  return got == (ssize_t)room ? 0 : fail(-1, "tutti: no random bytes for an id: %s", strerror(errno));
}
