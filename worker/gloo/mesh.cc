#include "worker/gloo/mesh.h"

#include <gloo/transport/tcp/device.h>

#include <exception>
#include <new>
#include <random>
#include <string>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "common/status_macros.h"
#include "worker/core/signals.h"

namespace muster::worker {
namespace {

absl::StatusOr<std::shared_ptr<gloo::transport::Device>> OpenDevice(
    const Job& job) {
  gloo::transport::tcp::attr where;
  if (const auto names = Lookup(job.environment(), "GLOO_SOCKET_IFNAME")) {
    where.iface = names->substr(0, names->find(','));  // PyTorch takes a list
  } else {
    where.hostname = job.placement().address;
  }
  try {
    const AllSignalsBlocked blocked;  // the device starts a thread
    return gloo::transport::tcp::CreateDevice(where);
  } catch (const std::exception& error) {
    return absl::UnavailableError(absl::StrFormat(
        "Gloo cannot listen on '%s%s' (%s). Set GLOO_SOCKET_IFNAME to an "
        "interface that the other nodes can reach.",
        where.iface, where.hostname, error.what()));
  }
}

}  // namespace

Mesh::Mesh(Job& job, std::shared_ptr<gloo::transport::Device> device)
    : Context(job.placement().rank, job.placement().world_size),
      job_(job),
      transport_(std::make_shared<WatchedTransport>(
          device->createContext(rank, size))),
      listener_(job.failure(), [this] { transport_->Interrupt(); }) {
  device_ = std::move(device);
  transportContext_ = transport_;
}

absl::StatusOr<std::shared_ptr<Mesh>> Mesh::Connect(Job& job,
                                                    const Deadline& deadline) {
  auto device = OpenDevice(job);
  // Meeting first names any rank that is absent or cannot listen. Rank 0's
  // random name keeps this mesh's keys apart from those of earlier ones.
  Meeting meeting = {.name = "gloo",
                     .problem = std::string(device.status().message())};
  if (job.placement().rank == 0) {
    std::random_device random;
    meeting.value = absl::StrFormat("%08x%08x", random(), random());
  }
  ASSIGN_OR_RETURN(const std::string name, job.Meet(meeting, deadline));
  RETURN_IF_ERROR(device.status());

  std::shared_ptr<Mesh> mesh(new Mesh(job, *std::move(device)));
  RETURN_IF_ERROR(
      mesh->ConnectPairs(absl::StrCat("gloo/", name, "/"), deadline));
  return mesh;
}

// Gloo's own connectFullMesh can be neither interrupted nor watched.
absl::Status Mesh::ConnectPairs(const std::string& prefix,
                                const Deadline& deadline) {
  // One address for each other rank, all of one length.
  std::string ours;
  RETURN_IF_ERROR(Run(deadline, [&] {
    for (int peer = 0; peer < size; ++peer) {
      if (peer == rank) continue;
      const auto address = transport_->createPair(peer)->address().bytes();
      ours.append(address.begin(), address.end());
    }
  }));
  RETURN_IF_ERROR(job_.Put(absl::StrCat(prefix, rank), ours, deadline));

  const size_t length = ours.size() / (size - 1);
  for (int peer = 0; peer < size; ++peer) {
    if (peer == rank) continue;
    ASSIGN_OR_RETURN(const std::string theirs,
                     job_.Get(absl::StrCat(prefix, peer), deadline));
    if (theirs.size() != ours.size()) {
      return absl::FailedPreconditionError(absl::StrFormat(
          "Ranks %d and %d have different versions of Gloo. Install the same "
          "one on every node.",
          rank, peer));
    }
    const char* start = &theirs[length * (rank < peer ? rank : rank - 1)];
    RETURN_IF_ERROR(Run(deadline, [&] {
      transport_->Connect(peer, std::vector<char>(start, start + length));
    }));
  }
  return absl::OkStatus();
}

absl::Status Mesh::Run(const Deadline& deadline,
                       const std::function<void()>& work) {
  transport_->SetDeadline(deadline);
  try {
    const SigpipeDiscarded discarded;
    work();
    return absl::OkStatus();
  } catch (const std::bad_alloc&) {
    return absl::ResourceExhaustedError("Gloo ran out of host memory.");
  } catch (const std::exception& error) {
    const int peer = transport_->last_peer();
    if (peer < 0) {
      return absl::UnavailableError(absl::StrFormat(
          "Gloo cannot open a socket for each of %d ranks (%s). Check the "
          "limit on open files.",
          size, error.what()));
    }
    if (deadline.Passed()) {
      return absl::DeadlineExceededError(absl::StrFormat(
          "Rank %d was still waiting for rank %d after %s. Check that all "
          "ranks make the same calls and can reach each other, or raise "
          "MUSTER_TIMEOUT.",
          rank, peer, deadline.ToString()));
    }
    return job_.failure().CauseOr(absl::AbortedError(absl::StrFormat(
        "The connection from rank %d to rank %d failed (%s). Check whether "
        "that rank has left the job, and the network between them.",
        rank, peer, error.what())));
  }
}

}  // namespace muster::worker
