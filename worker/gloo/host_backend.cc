#include "worker/gloo/host_backend.h"

#include <cstring>
#include <span>

namespace muster::worker {
namespace {

class SingleRankBackend : public HostBackend {
 public:
  absl::Status Run(const Call& /*call*/,
                   absl::FunctionRef<absl::Status()> steps) override {
    absl::Status status = steps();
    FreeScratch();
    return status;
  }

  absl::Status AllReduce(ConstBytes input, Bytes output,
                         Reduction /*reduction*/) override {
    return Copy(input, output);
  }
  absl::Status Reduce(ConstBytes input, Bytes output, Reduction /*reduction*/,
                      int /*root*/) override {
    return Copy(input, output);
  }
  absl::Status ReduceScatter(ConstBytes input, Bytes output,
                             Reduction /*reduction*/) override {
    return Copy(input, output);
  }
  absl::Status Broadcast(Bytes /*bytes*/, int /*root*/) override {
    return absl::OkStatus();
  }
  absl::Status AllGather(Bytes /*all*/) override { return absl::OkStatus(); }
  absl::Status Exchange(std::span<const Send> /*sends*/,
                        std::span<const Receive> /*receives*/) override {
    return absl::OkStatus();
  }
};

}  // namespace

absl::Status HostBackend::Copy(ConstBytes from, Bytes to) {
  if (!from.empty() && from.data() != to.data()) {
    std::memmove(to.data(), from.data(), from.size());
  }
  return absl::OkStatus();
}

std::unique_ptr<Backend> MakeSingleRankBackend() {
  return std::make_unique<SingleRankBackend>();
}

}  // namespace muster::worker
