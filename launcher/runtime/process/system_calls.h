// What Linux has gained since the headers of glibc 2.17. A kernel that lacks
// one of these says so at run time.
#ifndef LAUNCHER_RUNTIME_PROCESS_SYSTEM_CALLS_H_
#define LAUNCHER_RUNTIME_PROCESS_SYSTEM_CALLS_H_

#include <fcntl.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <array>
#include <cstdint>
#include <optional>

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

#ifndef SYS_statx
#if defined(__x86_64__)
#define SYS_statx 332
#elif defined(__aarch64__)
#define SYS_statx 291
#endif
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

// The file's type, as in st_mode. It asks no file server, which might hang.
inline std::optional<mode_t> CachedFileType(const char* path) {
  constexpr int kDoNotSync = 0x4000;  // AT_STATX_DONT_SYNC
  constexpr unsigned kType = 1;       // STATX_TYPE
  struct alignas(8) Statx {
    std::array<char, 28> before;
    uint16_t mode;
    std::array<char, 226> after;
  } status{};
  if (syscall(SYS_statx, AT_FDCWD, path, kDoNotSync, kType, &status) != 0) {
    return std::nullopt;
  }
  return status.mode & S_IFMT;
}

}  // namespace muster

#endif  // LAUNCHER_RUNTIME_PROCESS_SYSTEM_CALLS_H_
