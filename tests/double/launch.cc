#include "tests/double/launch.h"

#include <algorithm>
#include <deque>
#include <random>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "tests/double/engine.h"
#include "tests/double/reduce.h"
#include "tests/double/report.h"
#include "tests/double/settings.h"

namespace muster::doubles {
namespace {

using Kind = Header::Kind;
using nccl::Result;

constexpr auto kProbeInterval = std::chrono::milliseconds(50);

// The operation with which a peer answers `operation`.
Operation Counterpart(Operation operation) {
  if (operation == Operation::kSend) return Operation::kRecv;
  if (operation == Operation::kRecv) return Operation::kSend;
  return operation;
}

std::string Describe(const Signature& signature) {
  constexpr const char* kNames[] = {
      "all-reduce", "reduce", "all-gather", "reduce-scatter",
      "broadcast",  "send",   "recv"};
  return absl::StrFormat("%s(count %d, type %d, op %d, root %d)",
                         kNames[static_cast<int>(signature.operation)],
                         signature.count, static_cast<int>(signature.type),
                         static_cast<int>(signature.op), signature.root);
}

// The part of a transfer's input that `rank` needs.
Span PartFor(int rank, const Transfer& transfer) {
  const Signature& signature = transfer.signature;
  Span part = transfer.input;
  if (signature.operation == Operation::kReduceScatter) {
    part.bytes /= transfer.comm->size;
    part.begin += rank * part.bytes;
  }
  const bool unwanted =
      signature.operation == Operation::kReduce && rank != signature.root;
  return unwanted ? Span{} : part;
}

// A transfer's output, from the parts of the ranks involved.
std::string Combine(const Signature& signature,
                    std::vector<std::string> parts) {
  switch (signature.operation) {
    case Operation::kAllReduce:
    case Operation::kReduce:
    case Operation::kReduceScatter:
      return ReduceParts(parts, signature.type, signature.op);
    case Operation::kAllGather:
      return absl::StrJoin(parts, "");
    case Operation::kBroadcast:
      return std::move(parts[signature.root]);
    case Operation::kSend:
    case Operation::kRecv:
      return std::move(parts.front());
  }
  return "";
}

// An empty message takes room too.
bool FitsInBuffer(const Peer& peer, size_t bytes) {
  for (const Message& message : peer.buffered) bytes += message.body.size() + 1;
  return bytes < GetSettings().send_buffer;
}

// The share of a group that runs on one device.
class Kernel {
 public:
  explicit Kernel(std::vector<Transfer> transfers)
      : transfers_(std::move(transfers)) {}

  bool aborted() const {
    return std::ranges::any_of(
        transfers_, [](const Transfer& each) { return each.comm->released; });
  }
  bool over() const { return finished_ || aborted(); }

  // Whether a later operation on `comm` must wait for this kernel.
  bool Precedes(const Communicator& comm, Lane lane) const {
    return !over() &&
           std::ranges::any_of(transfers_, [&](const Transfer& each) {
             return each.comm == &comm ||
                    (lane == Lane::kCollective &&
                     LaneOf(each.signature.operation) == Lane::kCollective);
           });
  }

  void Poison(Position position) const {
    for (const Transfer& each : transfers_) {
      Write(each.output, std::string(each.output.bytes, kPoison), position);
    }
    // Within a node, NCCL's kernel stops waiting but goes on writing to its
    // peers.
    for (const Need& need : needs_) {
      if (need.transfer->comm->freed || need.slot.lane != Lane::kCollective)
        continue;
      if (const Peer& peer = need.peer();
          peer.link != nullptr && peer.on_this_node) {
        peer.link->Send({.kind = Kind::kGarbage, .slot = need.slot});
      }
    }
  }

  // Returns true when it has written its outputs.
  bool Step(Position position) {
    if (!started_) Start();
    bool ready = true;
    for (const Need& need : needs_) ready = Check(need) && ready;
    if (ready) {
      Finish(position);
    } else if (Now() >= next_probe_) {
      std::random_device random;
      const uint64_t probe = uint64_t{random()} << 32 | random();
      own_probes_.insert(probe);
      SendProbe(probe);
      next_probe_ = Now() + kProbeInterval;
    }
    if (!ready) WakeAt(next_probe_);
    return ready;
  }

  // A probe travels from each waiting kernel to the kernels that keep its peers
  // from answering. One that comes home proves a deadlock.
  void OnProbe(uint64_t probe) {
    if (!started_) return;
    if (!own_probes_.contains(probe)) {
      if (relayed_probes_.insert(probe).second) SendProbe(probe);
      return;
    }
    for (const Need& need : needs_) {
      if (Arrived(need) || need.transfer->comm->failed()) continue;
      need.transfer->comm->FailForMisuse(
          Result::kInvalidUsage,
          absl::StrCat("deadlock: ", Describe(need.transfer->signature),
                       " waits for rank ", need.rank,
                       ", and the ranks' orders differ"));
    }
  }

 private:
  // A part that a transfer waits for.
  struct Need {
    const Transfer* transfer;
    int rank;
    Slot slot;

    Peer& peer() const { return transfer->comm->peers[rank]; }
  };

  static bool Arrived(const Need& need) {
    return need.peer().parts.contains(need.slot);
  }

  void Start() {
    started_ = true;
    next_probe_ = Now() + kProbeInterval;
    for (const Transfer& transfer : transfers_) {
      const Operation operation = transfer.signature.operation;
      const Lane lane = LaneOf(operation);
      for (int rank = 0; rank < transfer.comm->size; ++rank) {
        if (!transfer.Involves(rank)) continue;
        Peer& peer = transfer.comm->peers[rank];
        const Header header = {.kind = Kind::kPart,
                               .slot = {lane, peer.started[lane]++},
                               .signature = transfer.signature};
        std::string part = Read(PartFor(rank, transfer));
        if (peer.link == nullptr) {
          peer.parts[header.slot] = {header, std::move(part)};
        } else if (lane == Lane::kSend && FitsInBuffer(peer, part.size())) {
          peer.buffered.push_back({header, std::move(part)});
          Wake();
          continue;
        } else {
          peer.link->Send(header, std::move(part));
          ++peer.unacknowledged;
        }
        needs_.push_back(
            {&transfer,
             rank,
             {LaneOf(Counterpart(operation)), header.slot.number}});
      }
    }
  }

  // Returns whether `need` is met, and fails its communicator if it cannot be.
  static bool Check(const Need& need) {
    Communicator& comm = *need.transfer->comm;
    if (comm.failed()) return false;
    const Peer& peer = need.peer();
    const Signature& ours = need.transfer->signature;
    const bool gone = peer.gone();
    if (!Arrived(need)) {
      if (peer.finalized) {
        comm.FailForMisuse(Result::kInvalidUsage,
                           absl::StrCat("unmatched ", Describe(ours), ": rank ",
                                        need.rank, " has finalized"));
      } else if (gone) {
        comm.LosePeer(absl::StrCat("rank ", need.rank));
      }
      return false;
    }
    const Signature& theirs = peer.parts.at(need.slot).header.signature;
    Signature wanted = ours;
    wanted.operation = Counterpart(ours.operation);
    if (theirs != wanted) {
      comm.FailForMisuse(
          Result::kInvalidUsage,
          absl::StrCat("mismatch: ", Describe(ours), " here, ",
                       Describe(theirs), " on rank ", need.rank));
      return false;
    }
    // Once we finish, our process may exit and take unsent bytes with it.
    return peer.unacknowledged == 0 || gone;
  }

  void SendProbe(uint64_t probe) const {
    for (const Need& need : needs_) {
      if (Arrived(need)) continue;
      need.peer().link->Send(
          {.kind = Kind::kProbe, .token = probe, .slot = need.slot});
    }
  }

  void Finish(Position position) {
    finished_ = true;
    std::map<const Transfer*, std::vector<std::string>> parts;
    for (const Need& need : needs_) {
      parts[need.transfer].push_back(
          std::move(need.peer().parts.extract(need.slot).mapped().body));
    }
    for (const Transfer& each : transfers_) {
      if (!parts.contains(&each)) continue;  // A buffered send.
      Write(each.output, Combine(each.signature, std::move(parts[&each])),
            position);
    }
  }

  const std::vector<Transfer> transfers_;
  std::vector<Need> needs_;
  bool started_ = false;
  bool finished_ = false;
  Time next_probe_;
  std::set<uint64_t> own_probes_;
  std::set<uint64_t> relayed_probes_;
};

std::deque<std::shared_ptr<Kernel>>& KernelsOn(int device) {
  static auto* const kernels =
      new std::map<int, std::deque<std::shared_ptr<Kernel>>>;
  return (*kernels)[device];
}

// The earliest kernel that such an operation would wait for, or null.
Kernel* FirstKernel(const Communicator& comm, Lane lane) {
  auto& kernels = KernelsOn(comm.device);
  while (!kernels.empty() && kernels.front()->over()) kernels.pop_front();
  for (const auto& kernel : kernels) {
    if (kernel->Precedes(comm, lane)) return kernel.get();
  }
  return nullptr;
}

void LaunchOn(int device, const std::vector<Transfer>& transfers) {
  auto kernel = std::make_shared<Kernel>(transfers);
  KernelsOn(device).push_back(kernel);
  const auto step = [kernel, transfers](Position position) {
    if (kernel->aborted()) {
      kernel->Poison(position);
      return true;
    }
    const auto has_its_turn = [&](const Transfer& each) {
      return FirstKernel(*each.comm, LaneOf(each.signature.operation)) ==
             kernel.get();
    };
    return std::ranges::all_of(transfers, has_its_turn) &&
           kernel->Step(position);
  };

  // The streams of a group wait for each other, before and after.
  std::set<Stream*> streams;
  Clock before;
  for (const Transfer& each : transfers) {
    if (streams.insert(each.stream).second) {
      Merge(before, Predecessors(*each.stream));
    }
  }
  Stream& first = *transfers.front().stream;
  const Position position =
      Enqueue(first, {step, [kernel] { return !kernel->over(); }}, before);
  for (Stream* stream : streams) {
    if (stream != &first) Enqueue(*stream, {}, first.clock);
  }
  for (const Transfer& each : transfers) {
    Claim(each.input, Access::kRead, position);
    Claim(each.output, Access::kWrite, position);
    Merge(each.comm->work, first.clock);
    each.comm->streams.insert(streams.begin(), streams.end());
  }
}

void Handle(Communicator& comm, Peer& peer, Message message) {
  const Header header = message.header;
  if (header.kind == Kind::kPart) {
    peer.parts[header.slot] = std::move(message);
    peer.link->Send({Kind::kAck});
  } else if (header.kind == Kind::kAck) {
    --peer.unacknowledged;
  } else if (header.kind == Kind::kGoodbye) {
    peer.finalized = true;
  } else if (header.kind == Kind::kGarbage) {
    const auto part = peer.parts.find(header.slot);
    if (part != peer.parts.end()) std::ranges::fill(part->second.body, kPoison);
  } else if (header.kind == Kind::kAborted) {
    peer.aborted = true;
  } else if (header.kind == Kind::kConnect) {
    peer.connected = true;
  } else if (header.slot.number >= peer.started[header.slot.lane]) {
    // The part that the probe asks for cannot start before this kernel ends.
    if (Kernel* kernel = FirstKernel(comm, header.slot.lane))
      kernel->OnProbe(header.token);
  }
}

// Sends what its receiver has asked for. The receiver compares the signatures.
void DrainBuffer(const Communicator& comm, Peer& peer) {
  while (!peer.buffered.empty() &&
         peer.parts.erase(
             {Lane::kRecv, peer.buffered.front().header.slot.number}) > 0) {
    Message& message = peer.buffered.front();
    peer.link->Send(message.header, std::move(message.body));
    ++peer.unacknowledged;
    peer.buffered.pop_front();
  }
  if (!peer.buffered.empty() && peer.finalized) {
    ReportMisuse("unmatched send: its receiver has finalized");
    peer.buffered.clear();
  }
  if (comm.flushed && peer.buffered.empty() &&
      !std::exchange(peer.said_goodbye, true)) {
    peer.link->Send({Kind::kGoodbye});
  }
}

}  // namespace

bool Transfer::Involves(int rank) const {
  return LaneOf(signature.operation) == Lane::kCollective || rank == peer;
}

Lane LaneOf(Operation operation) {
  if (operation == Operation::kSend) return Lane::kSend;
  if (operation == Operation::kRecv) return Lane::kRecv;
  return Lane::kCollective;
}

void Launch(const std::vector<Transfer>& group) {
  std::map<int, std::vector<Transfer>> by_device;
  for (const Transfer& each : group) {
    by_device[each.comm->device].push_back(each);
  }
  for (const auto& [device, transfers] : by_device) LaunchOn(device, transfers);
}

void Serve(Communicator& comm) {
  Spawn([&comm] {
    if (!comm.joined) return comm.freed;
    for (Peer& peer : comm.peers) {
      if (peer.link == nullptr) continue;
      peer.link->Pump();
      while (auto message = peer.link->Receive()) {
        Handle(comm, peer, std::move(*message));
      }
      // An abort drops what is buffered.
      if (comm.flushed || !comm.released) DrainBuffer(comm, peer);
    }
    return comm.freed;
  });
}

}  // namespace muster::doubles
