#include "tests/double/group.h"

#include <algorithm>
#include <memory>
#include <utility>

#include "tests/double/engine.h"
#include "tests/double/report.h"
#include "tests/double/settings.h"

namespace muster::doubles {
namespace {

using nccl::Result;

struct Group {
  int depth = 0;
  Result error = Result::kSuccess;
  std::vector<Transfer> transfers;
  std::set<Communicator*> comms;
  size_t inits = 0;
};

std::map<std::thread::id, Group>& OpenGroups() {
  static auto* const groups = [] {
    AtCleanExit([] {
      if (!OpenGroups().empty()) ReportLeak("a group that was never ended");
    });
    return new std::map<std::thread::id, Group>;
  }();
  return *groups;
}

Group& ThisGroup() { return OpenGroups().at(std::this_thread::get_id()); }

void AddCommunicator(Communicator& comm) {
  ThisGroup().comms.insert(&comm);
  comm.user = std::this_thread::get_id();
}

// Returns null if there is none.
const char* FindMisuse(const Group& group) {
  if (group.inits > 0 && !group.transfers.empty()) {
    return "group mixes init with communication";
  }
  for (const Communicator* comm : group.comms) {
    if (comm->blocking != (*group.comms.begin())->blocking) {
      return "group mixes blocking and non-blocking communicators";
    }
  }
  std::map<const Communicator*, int> unanswered;
  for (const Transfer& each : group.transfers) {
    const Lane lane = LaneOf(each.signature.operation);
    if (lane != Lane::kCollective && each.peer == each.comm->rank) {
      unanswered[each.comm] += lane == Lane::kSend ? 1 : -1;
    }
    for (const Span* span : {&each.input, &each.output}) {
      if (span->bytes > 0 && span->allocation->freed) return "freed buffer";
    }
    for (const Transfer& other : group.transfers) {
      if (&other != &each && (each.output.Overlaps(other.input) ||
                              each.output.Overlaps(other.output))) {
        return "buffers of two calls in one group overlap";
      }
    }
  }
  for (const auto& [comm, count] : unanswered) {
    if (count != 0) return "send to self and its recv are not in one group";
  }
  return nullptr;
}

// Whether the ranks that `transfer` involves have all come to their first
// launch with this one.
bool Connected(const Transfer& transfer) {
  Communicator& comm = *transfer.comm;
  if (!GetSettings().connects_lazily || comm.released) return true;
  bool all = true;
  for (int rank = 0; rank < comm.size; ++rank) {
    Peer& peer = comm.peers[rank];
    if (peer.link == nullptr || !transfer.Involves(rank)) continue;
    if (!std::exchange(peer.asked_to_connect, true)) {
      peer.link->Send({Header::Kind::kConnect});
    }
    all = all && peer.connected;
  }
  return all;
}

// Holds the transfers' streams back until the result first returns true.
std::function<bool()> DeferLaunch(std::vector<Transfer> transfers) {
  for (const Transfer& each : transfers) ++each.stream->pending_launches;
  auto waiting = std::make_shared<std::vector<Transfer>>(std::move(transfers));
  return [waiting] {
    // Not all_of, which would stop before it has asked every peer.
    if (std::ranges::count(*waiting, false, Connected) > 0) return false;
    for (const Transfer& each : *waiting) --each.stream->pending_launches;
    Launch(std::exchange(*waiting, {}));
    return true;
  };
}

}  // namespace

void OpenGroup() { ++OpenGroups()[std::this_thread::get_id()].depth; }

void AddToGroup(const Transfer& transfer) {
  ThisGroup().transfers.push_back(transfer);
  AddCommunicator(*transfer.comm);
}

void AddInitToGroup(Communicator& comm) {
  ++ThisGroup().inits;
  AddCommunicator(comm);
}

void SpoilGroup(Result result) {
  const auto group = OpenGroups().find(std::this_thread::get_id());
  if (group != OpenGroups().end() && group->second.error == Result::kSuccess) {
    group->second.error = result;
  }
}

Result CloseGroup() {
  if (!OpenGroups().contains(std::this_thread::get_id())) {
    return Reject(Result::kInvalidUsage, "no group is open");
  }
  if (--ThisGroup().depth > 0) return Result::kSuccess;
  Group group = std::move(ThisGroup());
  OpenGroups().erase(std::this_thread::get_id());
  for (Communicator* comm : group.comms) comm->user = {};

  if (group.error == Result::kSuccess) {
    if (const char* misuse = FindMisuse(group)) {
      LastError() = misuse;
      group.error = Reject(Result::kInvalidUsage, misuse);
    }
  }
  if (group.error != Result::kSuccess) {
    for (Communicator* comm : group.comms) comm->Fail(group.error, LastError());
    return group.error;
  }
  const auto launch = DeferLaunch(std::move(group.transfers));
  Result result = Result::kSuccess;
  for (Communicator* comm : group.comms) {
    const Result each = group.inits > 0
                            ? comm->Complete([comm] { return comm->joined; })
                            : comm->Complete(launch);
    if (result == Result::kSuccess) result = each;
  }
  return result;
}

}  // namespace muster::doubles
