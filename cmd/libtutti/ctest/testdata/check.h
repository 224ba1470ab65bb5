/* Assertions for the test programs. LAST_ERROR is the library's explanation. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#define CHECK(condition)                                                                        \
  do {                                                                                          \
    if (!(condition)) {                                                                         \
      fprintf(stderr, "%s:%d: not so: %s (%s)\n", __FILE__, __LINE__, #condition, LAST_ERROR); \
      _exit(1);                                                                                 \
    }                                                                                           \
  } while (0)
#define OK(call) CHECK((call) == 0)
#define GIVES(call, code, words) CHECK((call) == (code) && strstr(LAST_ERROR, words))

/* Runs body in a forked process for each rank, and waits for them. */
static inline void in_processes(int size, void (*body)(int rank)) {
  for (int rank = 0; rank < size; rank++) {
    if (fork() == 0) {
      alarm(60);
      body(rank);
      exit(0);
    }
  }
  for (int rank = 0, status; rank < size; rank++) CHECK(wait(&status) > 0 && status == 0);
}
