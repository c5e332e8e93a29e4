// Gloo aborts the rank that receives more than it expects, and that rank's
// record of its calls would be lost. This holds an abort back until the probe
// has sent the record. A handler in Python could wait for the GIL for ever.
#include <poll.h>
#include <signal.h>
#include <sys/socket.h>
#include <unistd.h>

enum { kLongestHoldMs = 500 };

static volatile sig_atomic_t probe_socket = -1;
static pid_t owner;
static struct sigaction earlier;

static void OnAbort(int number) {
  struct pollfd answer = {.fd = probe_socket, .events = POLLIN};
  if (answer.fd >= 0 && getpid() == owner &&
      send(answer.fd, "", 1, MSG_DONTWAIT | MSG_NOSIGNAL) == 1) {
    poll(&answer, 1, kLongestHoldMs);
  }
  sigaction(number, &earlier, NULL);
  raise(number);
}

// On SIGABRT, a byte is sent on `socket`, and one is awaited. -1 ends that.
void muster_hold_abort(int socket) {
  probe_socket = socket;
  if (socket < 0 || owner != 0) return;
  owner = getpid();
  static const struct sigaction hold = {.sa_handler = OnAbort};
  sigaction(SIGABRT, &hold, &earlier);
}
