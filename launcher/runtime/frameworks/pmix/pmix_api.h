// The part of the PMIx standard's ABI that a server needs, declared here so
// that building needs no PMIx. It is the same from OpenPMIx 3.2 on.
#ifndef LAUNCHER_RUNTIME_FRAMEWORKS_PMIX_PMIX_API_H_
#define LAUNCHER_RUNTIME_FRAMEWORKS_PMIX_PMIX_API_H_

#include <sys/types.h>

#include <cstddef>
#include <cstdint>
#include <string>

#include "absl/status/statusor.h"

namespace muster::pmix {

using Status = int;
inline constexpr Status kSuccess = 0;
inline constexpr Status kError = -1;
inline constexpr Status kNotSupported = -47;
inline constexpr Status kDoneAtOnce = -157;  // and no callback follows

inline constexpr uint32_t kEveryRank = UINT32_MAX - 1;

enum class Type : uint16_t {
  kBool = 1,
  kString = 3,
  kUint16 = 13,
  kUint32 = 14,
  kInfo = 24,
  kBytes = 27,
  kArray = 39,
  kRank = 40,
};

struct Proc {
  char job[256];
  uint32_t rank;
};

struct Array {
  Type type;
  size_t size;
  void* items;
};

struct Info {
  char key[512];
  uint32_t flags;
  struct {
    Type type;
    union {
      void* widest[3];
      bool flag;
      uint16_t uint16;
      uint32_t uint32;
      Array* array;
      struct {
        const char* data;
        size_t size;  // not of a string
      } text;
    };
  } value;
};

using OnDone = void (*)(Status status, void* context);
using OnData = void (*)(Status status, const char* data, size_t size,
                        void* context, void (*release)(void*),
                        void* release_context);

// What the library asks of its host, on a thread of its own. Null is refused.
struct Host {
  Status (*connected)(const Proc* proc, void* object, OnDone done,
                      void* context);
  Status (*finalized)(const Proc* proc, void* object, OnDone done,
                      void* context);
  Status (*abort)(const Proc* proc, void* object, int code, const char* message,
                  Proc* procs, size_t count, OnDone done, void* context);
  Status (*fence)(const Proc* procs, size_t count, const Info* info,
                  size_t info_count, char* data, size_t size, OnData done,
                  void* context);
  void* unused[13];
  void (*log)(const Proc* proc, const Info* items, size_t count,
              const Info* info, size_t info_count, OnDone done, void* context);
  void* allocate;
  Status (*control_job)(const Proc* proc, const Proc* targets, size_t count,
                        const Info* info, size_t info_count, void* done,
                        void* context);
  void* later[44];  // with room for what new versions add
};

struct Api {
  Status (*server_init)(Host* host, Info* info, size_t count);
  Status (*server_finalize)();
  // These two block when they are given no callback.
  Status (*register_job)(const char* job, int local_processes, Info* info,
                         size_t count, OnDone done, void* context);
  Status (*register_client)(const Proc* proc, uid_t user, gid_t group,
                            void* object, OnDone done, void* context);
  const char* (*error_string)(Status status);
};

// `library` is a path, or a name for the dynamic linker to look up.
absl::StatusOr<Api> Load(const std::string& library);

}  // namespace muster::pmix

#endif  // LAUNCHER_RUNTIME_FRAMEWORKS_PMIX_PMIX_API_H_
