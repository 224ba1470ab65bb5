/* Loads libtutti-core.so at the first call that needs it. Go's runtime starts threads and does not
 * survive a fork, so a library that may be preloaded into any shell must not bring it along. */
#ifndef TUTTI_LOADER_H
#define TUTTI_LOADER_H

#include "../core.h"

#define EXPORT __attribute__((visibility("default")))

extern __thread caller this_caller;

/* Returns a function of the core, which it keeps in *cache; or NULL, with the thread's error set. */
void *find_in_core(void *_Atomic *cache, const char *name);

/* Calls a function of core.h for this thread, or gives the value of failure. Its own variables would hide
 * arguments of the same names. */
#define CALL_CORE(failure, name, ...)                                     \
  __extension__({                                                         \
    static void *_Atomic core_cache;                                      \
    __typeof__(&name) core_function = find_in_core(&core_cache, #name);   \
    core_function ? core_function(&this_caller, ##__VA_ARGS__) : failure; \
  })

/* Sets the thread's error, and returns code. */
int fail(int code, const char *format, ...) __attribute__((format(printf, 2, 3)));

/* Makes an id that is random, or the same for the same text. It does not load the core, so that a
 * parent can hand the id to the ranks that it forks. Returns 0, or -1 with the thread's error set. */
int make_id(tutti_id *id, const char *text);

#endif
