/* Closes chosen sockets in a forked child. Go does not run there, so nothing else would ever use or close them. */
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

/* By descriptor, the inode of the socket that it had when it was chosen. An entry is never removed: once the
 * descriptor is another file's, it no longer matches. */
static ino_t *chosen;
static size_t room;
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

static ino_t socket_at(int fd) {
  struct stat status;
  return fstat(fd, &status) == 0 && S_ISSOCK(status.st_mode) ? status.st_ino : 0;
}

/* Without memory the socket stays open in children, and only the heartbeat notices a death. */
void core_close_at_fork(int fd) {
  size_t at = (size_t)fd;
  pthread_mutex_lock(&lock);
  ino_t *grown = at < room ? NULL : realloc(chosen, 2 * (at + 1) * sizeof *chosen);
  if (grown) {
    memset(grown + room, 0, (2 * (at + 1) - room) * sizeof *chosen);
    chosen = grown;
    room = 2 * (at + 1);
  }
  if (at < room) chosen[at] = socket_at(fd);
  pthread_mutex_unlock(&lock);
}

static void hold(void) { pthread_mutex_lock(&lock); }
static void let_go(void) { pthread_mutex_unlock(&lock); }

/* A shutdown would end the parent's connections too. */
static void close_chosen(void) {
  for (size_t fd = 0; fd < room; fd++)
    if (chosen[fd] && chosen[fd] == socket_at((int)fd)) close((int)fd);
  room = 0;
  let_go();
}

__attribute__((constructor)) static void watch_for_forks(void) { pthread_atfork(hold, let_go, close_chosen); }
