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
  Address address;
};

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
      : door_(std::in_place, std::move(listener), magic), magic_(magic) {}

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
    if (!members_.emplace(member.rank, member).second) {
      return Reject(false, absl::StrCat("duplicate rank ", member.rank));
    }
    if (std::ssize(members_) < member.size) return true;
    std::string roster;
    for (const auto& [rank, each] : members_) roster += Encode(each);
    for (const auto& [rank, each] : members_) {
      replies_.push_back(Link::Connect(each.address));
      replies_.back()->Send({Kind::kRoster, magic_}, roster);
    }
    return false;
  }

  std::optional<Door> door_;
  uint64_t magic_;
  std::map<int, Member> members_;
  std::vector<std::unique_ptr<Link>> replies_;
};

class Joiner {
 public:
  Joiner(Communicator& comm, const Id& id, std::unique_ptr<Listener> listener)
      : comm_(comm),
        id_(id),
        self_{comm.rank,
              comm.size,
              GetSettings().nccl_version,
              VisibleGpus()[comm.device],
              HostHash(),
              listener->address()},
        door_(std::move(listener), id.magic),
        to_root_(Link::Connect(id.root)) {
    to_root_->Send({Kind::kCheckIn, id.magic}, Encode(self_));
  }

  // Returns true when there is nothing left to try.
  bool Step() {
    if (comm_.freed || comm_.failed()) return true;
    PumpCheckIn();
    while (auto visit = door_.Next()) {
      auto& [link, message] = *visit;
      if (message.header.kind == Kind::kRoster) {
        Greet(Decode(message.body));
      } else {
        link->Send({Kind::kHello, id_.magic, comm_.rank});
        comm_.peers.at(message.header.rank).link = std::move(link);
        ++greeted_;
      }
    }
    PumpGreetings();
    comm_.joined = greeted_ == comm_.size;
    return comm_.joined || comm_.failed();
  }

 private:
  void PumpCheckIn() {
    if (to_root_ == nullptr) return;
    to_root_->Pump();
    if (to_root_->flushed()) {
      to_root_ = nullptr;
    } else if (to_root_->closed()) {
      comm_.LosePeer("the id's root: the id is spent or its minter is gone");
    }
  }

  std::optional<std::string> FindConflict(const std::vector<Member>& roster) {
    if (id_.version != self_.version)
      return "NCCL version differs from the id's";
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
    for (int rank = 0; rank < comm_.rank; ++rank) {
      greeting_[rank] = Link::Connect(roster[rank].address);
      greeting_[rank]->Send({Kind::kHello, id_.magic, comm_.rank});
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
  const Id id_;
  const Member self_;
  Door door_;
  std::unique_ptr<Link> to_root_;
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

void Join(Communicator& comm, const nccl::UniqueId& id) {
  static auto* const used = new std::set<std::pair<uint64_t, int>>;
  Id fields = {};
  std::memcpy(&fields, id.internal, sizeof(fields));
  std::unique_ptr<Listener> listener;
  if (fields.mark != kIdMark) {
    comm.FailForMisuse(Result::kInvalidArgument, "not a minted id");
  } else if (!used->emplace(fields.magic, comm.rank).second) {
    comm.FailForMisuse(Result::kInvalidUsage, "reused id");
  } else if (const Result result = OpenListener(listener);
             result != Result::kSuccess) {
    comm.Fail(result, LastError());
  } else {
    comm.peers = std::vector<Peer>(comm.size);
    auto joiner = std::make_shared<Joiner>(comm, fields, std::move(listener));
    Spawn([joiner] { return joiner->Step(); });
  }
}

}  // namespace muster::doubles
