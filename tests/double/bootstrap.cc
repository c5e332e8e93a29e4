#include "tests/double/bootstrap.h"

#include <unistd.h>

#include <algorithm>
#include <cstring>
#include <list>
#include <random>
#include <utility>

#include "absl/strings/str_cat.h"
#include "tests/double/devices.h"
#include "tests/double/engine.h"
#include "tests/double/report.h"
#include "tests/double/settings.h"

namespace muster::doubles {
namespace {

using Kind = Header::Kind;
using nccl::Result;

constexpr uint64_t kIdMark = 0x656c62756f64;
constexpr char kNoInterface[] = "Bootstrap : no socket interface found";

struct Id {
  uint64_t magic;
  uint64_t mark;
  int version;
  Address root;
};
static_assert(sizeof(Id) <= nccl::kUniqueIdBytes);

struct Member {
  int rank;
  int size;
  int version;
  int gpu;
  size_t host;
  uint64_t id_list;  // A hash of all its ids, in their order.
  bool served_here;  // In the block of the root that this is sent to.
  Address address;
};

// Which of `ids` ids serves `rank`. The larger blocks come first.
int BlockOf(int rank, int size, int ids) {
  const int small = size / ids;
  const int in_large_blocks = size % ids * (small + 1);
  return rank < in_large_blocks ? rank / (small + 1)
                                : (rank - size % ids) / small;
}

uint64_t Hash(const std::vector<Id>& ids) {
  std::string magics;
  for (const Id& id : ids) absl::StrAppend(&magics, id.magic, ",");
  return std::hash<std::string>()(magics);
}

std::string Encode(const Member& member) {
  return {reinterpret_cast<const char*>(&member), sizeof(member)};
}

std::vector<Member> Decode(const std::string& body) {
  std::vector<Member> members(body.size() / sizeof(Member));
  std::memcpy(members.data(), body.data(), members.size() * sizeof(Member));
  return members;
}

size_t HostHash() {
  char name[256] = {};
  gethostname(name, sizeof(name) - 1);
  return std::hash<std::string>()(Variable("NCCL_HOSTID").value_or(name));
}

// Accepts links, and hands over each with its first message.
class Door {
 public:
  Door(std::unique_ptr<Listener> listener, uint64_t magic)
      : listener_(std::move(listener)), magic_(magic) {}

  std::optional<std::pair<std::unique_ptr<Link>, Message>> Next() {
    while (auto link = listener_->Accept()) links_.push_back(std::move(link));
    for (auto link = links_.begin(); link != links_.end();) {
      (*link)->Pump();
      auto message = (*link)->Receive();
      if (!message && !(*link)->closed()) {
        ++link;
        continue;
      }
      auto taken = std::move(*link);
      link = links_.erase(link);
      if (message && message->header.token == magic_) {
        return std::pair(std::move(taken), std::move(*message));
      }
    }
    return std::nullopt;
  }

 private:
  std::unique_ptr<Listener> listener_;
  uint64_t magic_;
  std::list<std::unique_ptr<Link>> links_;
};

class Root {
 public:
  Root(std::unique_ptr<Listener> listener, uint64_t magic)
      : door_(std::in_place, std::move(listener), magic) {}

  bool unused() const { return members_.empty(); }

  // Returns true when it has quit.
  bool Step() {
    while (door_) {
      const auto visit = door_->Next();
      if (!visit) return false;
      if (!CheckIn(Decode(visit->second.body).at(0))) door_.reset();
    }
    std::erase_if(replies_, [](const auto& link) {
      link->Pump();
      return link->flushed() || link->closed();
    });
    return replies_.empty();
  }

 private:
  // Returns whether to wait for more. After a misuse the ranks that have
  // checked in wait for ever, as they do in NCCL.
  bool CheckIn(const Member& member) {
    if (!unused() && members_.begin()->second.size != member.size) {
      return Reject(false, "ranks differ in the communicator's size");
    }
    if (!unused() && members_.begin()->second.id_list != member.id_list) {
      return Reject(false, "ranks differ in their ids or the order of those");
    }
    if (!members_.emplace(member.rank, member).second) {
      return Reject(false, absl::StrCat("duplicate rank ", member.rank));
    }
    if (std::ssize(members_) < member.size) return true;
    std::string roster;
    for (const auto& [rank, each] : members_) roster += Encode(each);
    for (const auto& [rank, each] : members_) {
      if (!each.served_here) continue;
      replies_.push_back(Link::Connect(each.address));
      replies_.back()->Send({Kind::kRoster, each.id_list}, roster);
    }
    return false;
  }

  std::optional<Door> door_;
  std::map<int, Member> members_;
  std::vector<std::unique_ptr<Link>> replies_;
};

class Joiner {
 public:
  Joiner(Communicator& comm, std::vector<Id> ids,
         std::unique_ptr<Listener> listener)
      : comm_(comm),
        ids_(std::move(ids)),
        self_{comm.rank,
              comm.size,
              GetSettings().nccl_version,
              VisibleGpus()[comm.device],
              HostHash(),
              Hash(ids_),
              false,
              listener->address()},
        door_(std::move(listener), self_.id_list) {
    const int count = static_cast<int>(ids_.size());
    for (int block = 0; block < count; ++block) {
      Member member = self_;
      member.served_here = block == BlockOf(comm.rank, comm.size, count);
      to_roots_.push_back(Link::Connect(ids_[block].root));
      to_roots_.back()->Send({Kind::kCheckIn, ids_[block].magic},
                             Encode(member));
    }
  }

  // Returns true when there is nothing left to try.
  bool Step() {
    if (comm_.freed || comm_.failed()) return true;
    PumpCheckIns();
    while (auto visit = door_.Next()) {
      auto& [link, message] = *visit;
      if (message.header.kind == Kind::kRoster) {
        Greet(Decode(message.body));
      } else {
        link->Send({Kind::kHello, self_.id_list, comm_.rank});
        comm_.peers.at(message.header.rank).link = std::move(link);
        ++greeted_;
      }
    }
    PumpGreetings();
    comm_.joined = greeted_ == comm_.size && to_roots_.empty();
    return comm_.joined || comm_.failed();
  }

 private:
  void PumpCheckIns() {
    std::erase_if(to_roots_, [this](const auto& link) {
      link->Pump();
      if (!link->flushed() && link->closed()) {
        comm_.LosePeer("the id's root: the id is spent or its minter is gone");
      }
      return link->flushed();
    });
  }

  std::optional<std::string> FindConflict(const std::vector<Member>& roster) {
    for (const Id& id : ids_) {
      if (id.version != self_.version) {
        return "NCCL version differs from the id's";
      }
    }
    std::set<std::pair<size_t, int>> gpus;
    for (const Member& member : roster) {
      if (member.version != self_.version)
        return "ranks differ in NCCL version";
      if (!gpus.emplace(member.host, member.gpu).second) {
        return absl::StrCat("duplicate GPU on rank ", member.rank);
      }
    }
    return std::nullopt;
  }

  void Greet(const std::vector<Member>& roster) {
    if (const auto conflict = FindConflict(roster)) {
      comm_.FailForMisuse(Result::kInvalidUsage, *conflict);
      return;
    }
    ++greeted_;  // Itself.
    for (const Member& member : roster) {
      comm_.peers.at(member.rank).on_this_node = member.host == self_.host;
    }
    for (int rank = 0; rank < comm_.rank; ++rank) {
      greeting_[rank] = Link::Connect(roster[rank].address);
      greeting_[rank]->Send({Kind::kHello, self_.id_list, comm_.rank});
    }
  }

  void PumpGreetings() {
    for (auto& [rank, link] : greeting_) {
      if (link == nullptr) continue;
      link->Pump();
      if (link->Receive()) {
        comm_.peers[rank].link = std::move(link);
        ++greeted_;
      } else if (link->closed()) {
        comm_.LosePeer(absl::StrCat("rank ", rank));
      }
    }
  }

  Communicator& comm_;
  const std::vector<Id> ids_;
  const Member self_;
  Door door_;
  std::vector<std::unique_ptr<Link>> to_roots_;    // Not yet flushed.
  std::map<int, std::unique_ptr<Link>> greeting_;  // Not yet answered.
  int greeted_ = 0;
};

Result OpenListener(std::unique_ptr<Listener>& listener) {
  if (Variable("NCCL_COMM_ID")) {
    return Reject(Result::kInvalidUsage, "NCCL_COMM_ID is set");
  }
  const std::optional<Address>& address = LocalAddress();
  if (!address) {
    LastError() = kNoInterface;
    return Result::kInvalidUsage;
  }
  listener = Listener::Open(*address);
  return listener == nullptr ? Result::kSystemError : Result::kSuccess;
}

}  // namespace

Result MintId(nccl::UniqueId& id) {
  std::unique_ptr<Listener> listener;
  const Result result = OpenListener(listener);
  if (result != Result::kSuccess) return result;
  std::random_device random;
  const Id fields = {uint64_t{random()} << 32 | random(), kIdMark,
                     GetSettings().nccl_version, listener->address()};
  id = {};
  std::memcpy(id.internal, &fields, sizeof(fields));
  auto root = std::make_shared<Root>(std::move(listener), fields.magic);
  Spawn([root] { return root->Step(); });
  AtCleanExit([root] {
    root->Step();  // A check-in may still be waiting in the socket.
    if (root->unused()) ReportLeak("an id that no rank used");
  });
  return Result::kSuccess;
}

void Join(Communicator& comm, std::span<const nccl::UniqueId> ids) {
  static auto* const used = new std::set<std::pair<uint64_t, int>>;
  std::vector<Id> roots;
  for (const nccl::UniqueId& id : ids) {
    Id& fields = roots.emplace_back();
    std::memcpy(&fields, id.internal, sizeof(fields));
    if (fields.mark != kIdMark) {
      comm.FailForMisuse(Result::kInvalidArgument, "not a minted id");
    } else if (!used->emplace(fields.magic, comm.rank).second) {
      comm.FailForMisuse(Result::kInvalidUsage, "reused id");
    }
  }
  if (comm.failed()) return;
  std::unique_ptr<Listener> listener;
  if (const Result result = OpenListener(listener);
      result != Result::kSuccess) {
    comm.Fail(result, LastError());
  } else {
    comm.peers = std::vector<Peer>(comm.size);
    auto joiner =
        std::make_shared<Joiner>(comm, std::move(roots), std::move(listener));
    Spawn([joiner] { return joiner->Step(); });
  }
}

}  // namespace muster::doubles
