#include "tools/gpu_check/plain_nccl.h"

#include <cstring>
#include <exception>
#include <functional>
#include <map>
#include <stdexcept>
#include <string>
#include <thread>

#include "muster/muster.hpp"

namespace muster::check {

PlainNccl::PlainNccl(Mode mode)
    : nccl_(*Require(worker::LoadNccl())),
      gpu_(Require(worker::Gpu::Open(Device()))) {
  const std::string created = Rank() == 0 ? Require(nccl_.CreateId()) : "";
  const muster_bytes given = {created.data(), created.size()};
  muster_bytes received = {};
  Require(muster_broadcast_object(MUSTER_WORLD, &given, &received, /*src=*/0,
                                  MUSTER_GPU, nullptr));
  nccl::UniqueId id = {};
  std::memcpy(&id, received.data, sizeof id);
  muster_bytes_free(&received);
  nccl::Config config;
  config.blocking = mode == Mode::kBlocking ? 1 : 0;
  Settle(nccl_.comm_init_rank_config(&comm_, WorldSize(), id, Rank(), &config));
  Conclude();
}

// After an error, destroying the communicator would wait for the other ranks,
// which wait for this rank's exit.
PlainNccl::~PlainNccl() {
  if (std::uncaught_exceptions() == 0) nccl_.comm_destroy(comm_);
}

void PlainNccl::Settle(nccl::Result result) {
  while (result == nccl::Result::kInProgress) {
    std::this_thread::yield();
    Require(nccl_.Check(nccl_.comm_get_async_error(comm_, &result), "poll"));
  }
  Require(nccl_.Check(result, "run the plain loop"));
}

// Before 2.26, a launch stays in this thread's storage until the communicator's
// next use, and a launch on another one would crash on it.
void PlainNccl::Conclude() {
  int size = 0;
  Settle(nccl_.comm_count(comm_, &size));
}

void PlainNccl::Repeat(std::string_view operation, const Buffers& buffers,
                       int count) {
  constexpr auto kType = nccl::DataType::kFloat32;
  constexpr auto kSum = nccl::RedOp::kSum;
  auto* const in = static_cast<float*>(buffers.input.data);
  auto* const out = static_cast<float*>(buffers.output.data);
  const size_t in_count = buffers.input.count;
  const size_t out_count = buffers.output.count;
  const cuda::Stream stream = gpu_->stream();
  const int size = WorldSize();
  const bool is_root = Rank() == 0;
  const Pairing pairing(/*root=*/0);

  // Equal parts go to the first `to` ranks, and come from the first `from`. An
  // error inside a group is also that of its end.
  const auto exchange = [&](int to, int from) {
    nccl_.group_start();
    for (int peer = 0; peer < to; ++peer) {
      const size_t part = in_count / to;
      nccl_.send(in + peer * part, part, kType, peer, comm_, stream);
    }
    for (int peer = 0; peer < from; ++peer) {
      const size_t part = out_count / from;
      nccl_.recv(out + peer * part, part, kType, peer, comm_, stream);
    }
    return nccl_.group_end();
  };
  const std::map<std::string_view, std::function<nccl::Result()>> launches = {
      {"all-reduce",
       [&] {
         return nccl_.all_reduce(in, out, in_count, kType, kSum, comm_, stream);
       }},
      {"reduce",
       [&] {
         return nccl_.reduce(in, out, in_count, kType, kSum, 0, comm_, stream);
       }},
      {"broadcast",
       [&] {
         float* const data = is_root ? in : out;
         return nccl_.broadcast(data, data, in_count + out_count, kType, 0,
                                comm_, stream);
       }},
      {"all-gather",
       [&] {
         return nccl_.all_gather(in, out, in_count, kType, comm_, stream);
       }},
      {"gather", [&] { return exchange(1, is_root ? size : 0); }},
      {"scatter", [&] { return exchange(is_root ? size : 0, 1); }},
      {"reduce-scatter",
       [&] {
         return nccl_.reduce_scatter(in, out, out_count, kType, kSum, comm_,
                                     stream);
       }},
      {"all-to-all", [&] { return exchange(size, size); }},
      {"send/receive",
       [&] {
         if (pairing.sends) {
           return nccl_.send(in, in_count, kType, pairing.peer, comm_, stream);
         }
         return pairing.receives ? nccl_.recv(out, out_count, kType,
                                              pairing.peer, comm_, stream)
                                 : nccl::Result::kSuccess;
       }},
  };
  const auto& launch = launches.at(operation);
  for (int i = 0; i < count; ++i) Settle(launch());
  Conclude();
  const worker::Deadline deadline(std::chrono::minutes(2));
  while (!Require(gpu_->Idle())) {
    if (deadline.Passed()) throw std::runtime_error("The plain loop hangs.");
    std::this_thread::yield();
  }
}

}  // namespace muster::check
