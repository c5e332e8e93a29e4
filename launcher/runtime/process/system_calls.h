// What Linux has gained since the headers of glibc 2.17. A kernel that lacks
// one of these says so at run time.
#ifndef LAUNCHER_RUNTIME_PROCESS_SYSTEM_CALLS_H_
#define LAUNCHER_RUNTIME_PROCESS_SYSTEM_CALLS_H_

#include <fcntl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "common/unique_fd.h"

// Since Linux 5.1, a new call has one number on all architectures.
#ifndef SYS_pidfd_send_signal
#define SYS_pidfd_send_signal 424
#endif
#ifndef SYS_pidfd_open
#define SYS_pidfd_open 434
#endif
#ifndef SYS_close_range
#define SYS_close_range 436
#endif

#ifndef F_OFD_GETLK
#define F_OFD_GETLK 36
#define F_OFD_SETLK 37
#endif

namespace muster {

// A file without a path, closed on exec. If it is not valid, errno says why.
inline UniqueFd MemoryFile(const char* name) {
  constexpr unsigned kCloseOnExec = 1;  // MFD_CLOEXEC
  return UniqueFd(
      static_cast<int>(syscall(__NR_memfd_create, name, kCloseOnExec)));
}

}  // namespace muster

#endif  // LAUNCHER_RUNTIME_PROCESS_SYSTEM_CALLS_H_
