#include "worker/gloo/mesh.h"

#include <gloo/transport/tcp/device.h>
#include <gloo/transport/unbound_buffer.h>
#include <gloo/types.h>

#include <algorithm>
#include <bit>
#include <cstring>
#include <exception>
#include <iterator>
#include <new>
#include <random>
#include <string>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "common/status_macros.h"
#include "worker/core/signals.h"
#include "worker/gloo/tree.h"

namespace muster::worker {
namespace {

constexpr int kMostDirect = 16;

// Gloo's handshake changed when it got a listener, but its addresses did not.
// This suffix on a rank's list of addresses makes the two kinds differ in
// length, so that a mix of them is detected.
#if __has_include(<gloo/transport/tcp/listener.h>)
constexpr char kHandshake[] = "2";
#else
constexpr char kHandshake[] = "";
#endif

// The members whose addresses come through the store, in order. In a large
// group they are those a power of two away, and carry the addresses of the
// rest: the master would otherwise serve a request for every pair of ranks.
std::vector<int> Neighbours(int position, int size) {
  std::vector<int> neighbours;
  for (int distance = 1; distance < size; ++distance) {
    if (size > kMostDirect && !std::has_single_bit<unsigned>(distance) &&
        !std::has_single_bit<unsigned>(size - distance)) {
      continue;
    }
    neighbours.push_back((position + distance) % size);
  }
  std::ranges::sort(neighbours);
  return neighbours;
}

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

absl::Status StillWaiting(const GroupMembers& members, int position,
                          const Deadline& deadline) {
  return absl::DeadlineExceededError(absl::StrFormat(
      "Rank %d was still waiting for rank %d after %s. Check that all ranks "
      "make the same calls (MUSTER_CHECK=1 does) and can reach each other, or "
      "raise MUSTER_TIMEOUT.",
      members.own_rank(), members.ranks()[position], deadline.ToString()));
}

Mesh::Mesh(const GroupMembers& members,
           std::shared_ptr<gloo::transport::Device> device)
    : Context(members.own_position(), members.size()),
      members_(members),
      transport_(std::make_shared<WatchedTransport>(
          device->createContext(rank, size))) {
  device_ = std::move(device);
  transportContext_ = transport_;
}

absl::StatusOr<std::shared_ptr<Mesh>> Mesh::Connect(Job& job,
                                                    const GroupMembers& members,
                                                    Shape shape,
                                                    const Call& call) {
  auto device = OpenDevice(job);
  // Meeting first names any rank that is absent or cannot listen. A random name
  // keeps this mesh's keys apart from those of others.
  Meeting meeting = {.name = shape == Shape::kFull ? "gloo" : "gloo tree",
                     .problem = std::string(device.status().message())};
  if (members.own_position() == 0) {
    std::random_device random;
    meeting.value = absl::StrFormat("%08x%08x", random(), random());
  }
  ASSIGN_OR_RETURN(const auto name, job.Meet(members, meeting, call));
  RETURN_IF_ERROR(device.status());

  std::shared_ptr<Mesh> mesh(new Mesh(members, *std::move(device)));
  RETURN_IF_ERROR(mesh->Run(call, [&] {
    return mesh->ConnectPairs(job, absl::StrCat("gloo/", name.at(0), "/"),
                              shape, call);
  }));
  return mesh;
}

// Gloo's own connectFullMesh can be neither interrupted nor watched.
absl::Status Mesh::ConnectPairs(Job& job, const std::string& prefix,
                                Shape shape, const Call& call) {
  const bool is_tree = shape == Shape::kTree;
  const auto neighbours_of = is_tree ? Tree::Neighbours : Neighbours;
  const std::vector<int> neighbours = neighbours_of(rank, size);
  Addresses addresses(size);
  for (int peer = 0; peer < size; ++peer) {
    if (peer == rank) continue;
    if (is_tree && !std::ranges::binary_search(neighbours, peer)) continue;
    addresses[peer] = transport_->createPair(peer)->address().bytes();
  }
  std::string ours;
  for (const int peer : neighbours) {
    ours.append(addresses[peer].begin(), addresses[peer].end());
  }
  const size_t length = ours.size() / neighbours.size();
  ours += kHandshake;
  RETURN_IF_ERROR(job.Put(absl::StrCat(prefix, rank), ours, call));

  for (const int peer : neighbours) {
    ASSIGN_OR_RETURN(const std::string theirs,
                     job.Get(absl::StrCat(prefix, peer), call));
    const std::vector<int> order = neighbours_of(peer, size);
    if (theirs.size() != length * order.size() + std::strlen(kHandshake)) {
      return absl::FailedPreconditionError(absl::StrFormat(
          "Ranks %d and %d have different versions of Gloo or muster. Install "
          "the same on every node.",
          members_.own_rank(), members_.ranks()[peer]));
    }
    const char* start =
        &theirs[length * (std::ranges::find(order, rank) - order.begin())];
    transport_->Connect(peer, std::vector<char>(start, start + length));
  }
  if (is_tree || size <= kMostDirect) return absl::OkStatus();

  addresses = TradeAddresses(std::move(addresses), length);
  for (int peer = 0; peer < size; ++peer) {
    if (peer == rank || std::ranges::binary_search(neighbours, peer)) continue;
    transport_->Connect(peer, addresses[peer]);
  }
  return absl::OkStatus();
}

// Bruck's all-to-all: an address that must go `distance` places up the group
// takes one hop for each bit of that number.
Mesh::Addresses Mesh::TradeAddresses(Addresses addresses, size_t length) {
  const uint64_t slot = gloo::Slot::build(gloo::kAlltoallSlotPrefix, 1);
  std::ranges::rotate(addresses, addresses.begin() + rank);
  for (int hop = 1; hop < size; hop *= 2) {
    std::vector<char> out;
    for (int distance = hop; distance < size; ++distance) {
      if ((distance & hop) == 0) continue;
      std::ranges::copy(addresses[distance], std::back_inserter(out));
    }
    std::vector<char> in(out.size());
    const auto incoming = createUnboundBuffer(in.data(), in.size());
    const auto outgoing = createUnboundBuffer(out.data(), out.size());
    incoming->recv((rank + size - hop) % size, slot);
    outgoing->send((rank + hop) % size, slot);
    incoming->waitRecv();
    outgoing->waitSend();
    const char* next = in.data();
    for (int distance = hop; distance < size; ++distance) {
      if ((distance & hop) == 0) continue;
      addresses[distance].assign(next, next + length);
      next += length;
    }
  }
  Addresses by_sender(size);
  for (int distance = 1; distance < size; ++distance) {
    by_sender[(rank + size - distance) % size] = std::move(addresses[distance]);
  }
  return by_sender;
}

absl::Status Mesh::Run(const Call& call,
                       absl::FunctionRef<absl::Status()> steps) {
  transport_->Begin(call.deadline);
  try {
    const Failure::Listener listener(
        call.failure, [this](const absl::Status&) { transport_->Interrupt(); });
    const SigpipeDiscarded discarded;
    return steps();
  } catch (const std::bad_alloc&) {
    return absl::ResourceExhaustedError("Out of host memory.");
  } catch (const std::exception& error) {
    if (transport_->last_peer() < 0) {
      return absl::UnavailableError(absl::StrFormat(
          "Gloo cannot open a socket for each of %d ranks (%s). Check the "
          "limit on open files.",
          size, error.what()));
    }
    if (call.deadline.Passed())
      return StillWaiting(members_, transport_->last_peer(), call.deadline);
    const int peer = members_.ranks()[transport_->last_peer()];
    return call.failure.CauseOr(absl::AbortedError(absl::StrFormat(
        "The connection from rank %d to rank %d failed (%s). Check whether "
        "that rank has left the job, and the network between them.",
        members_.own_rank(), peer, error.what())));
  }
}

}  // namespace muster::worker
