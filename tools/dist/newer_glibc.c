// The glibc functions that our objects and Debian's archives use, and version
// 2.17 lacks. Linked only into the packages, where each definition stays
// private.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <stdarg.h>
#include <stdint.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

#define STANDS_IN_FOR(name) __asm__(#name) __attribute__((visibility("hidden")))

// Never true, which is always safe.
char single_threaded STANDS_IN_FOR(__libc_single_threaded) = 0;

int Fcntl64(int fd, int command, ...) STANDS_IN_FOR(fcntl64);
int GetEntropy(void* buffer, size_t size) STANDS_IN_FOR(getentropy);
int ClockWait(pthread_cond_t* condition, pthread_mutex_t* mutex,
              clockid_t clock, const struct timespec* deadline)
    STANDS_IN_FOR(pthread_cond_clockwait);

// On 64-bit systems, fcntl64 is the same as fcntl.
int Fcntl64(int fd, int command, ...) {
  va_list arguments;
  va_start(arguments, command);
  void* argument = va_arg(arguments, void*);
  va_end(arguments);
  return fcntl(fd, command, argument);
}

int GetEntropy(void* buffer, size_t size) {
  const long got = TEMP_FAILURE_RETRY(syscall(SYS_getrandom, buffer, size, 0));
  return got == (long)size ? 0 : -1;
}

static __typeof__(ClockWait)* own_clock_wait;

__attribute__((constructor)) static void FindClockWait(void) {
  own_clock_wait = dlsym(RTLD_NEXT, "pthread_cond_clockwait");
}

// Before glibc 2.30 a wait follows the wall clock, so setting that back
// lengthens it. If it is set forward, the caller sees a spurious wake-up.
int ClockWait(pthread_cond_t* condition, pthread_mutex_t* mutex,
              clockid_t clock, const struct timespec* deadline) {
  if (own_clock_wait) return own_clock_wait(condition, mutex, clock, deadline);
  const int64_t second = 1000000000;
  struct timespec now;
  struct timespec wall;
  clock_gettime(clock, &now);
  clock_gettime(CLOCK_REALTIME, &wall);
  const int64_t nanoseconds =
      second + wall.tv_nsec + deadline->tv_nsec - now.tv_nsec;
  wall.tv_sec += deadline->tv_sec - now.tv_sec + nanoseconds / second - 1;
  wall.tv_nsec = nanoseconds % second;
  return pthread_cond_timedwait(condition, mutex, &wall);
}
