// The variables that torchrun gives a worker.
#ifndef LAUNCHER_RUNTIME_FRAMEWORKS_TORCH_H_
#define LAUNCHER_RUNTIME_FRAMEWORKS_TORCH_H_

#include <cstdint>
#include <string>

#include "common/environment.h"
#include "proto/control.pb.h"

namespace muster {

struct TorchWorker {
  uint32_t local_rank = 0;
  std::string master_addr;
  std::string error_file;
  std::string signals_to_handle;
};

// Only what is to be set, on top of `inherited`.
Environment TorchVariables(const proto::Hello& node, const proto::Start& start,
                           const TorchWorker& worker,
                           const Environment& inherited);

// Whether workers get OMP_NUM_THREADS=1, which the user should be told.
bool LimitsThreads(uint32_t workers, const Environment& inherited);

}  // namespace muster

#endif  // LAUNCHER_RUNTIME_FRAMEWORKS_TORCH_H_
