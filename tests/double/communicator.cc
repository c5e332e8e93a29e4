#include "tests/double/communicator.h"

#include <algorithm>
#include <list>
#include <utility>

#include "tests/double/engine.h"
#include "tests/double/report.h"
#include "tests/double/settings.h"

namespace muster::doubles {
namespace {

using nccl::Result;

std::list<Communicator>& Communicators() {
  static auto* const communicators = [] {
    AtCleanExit([] {
      for (const Communicator& comm : Communicators()) {
        if (!comm.released) ReportLeak("a communicator");
        for (const Peer& peer : comm.peers) {
          if (comm.flushed && !peer.buffered.empty() && !peer.gone()) {
            ReportLeak("a send that is still in its buffer");
          }
        }
      }
    });
    // The real libraries crash or hang.
    AtAnyExit([](int status) {
      for (const Communicator& comm : Communicators()) {
        if (status != 0 && !comm.released &&
            (comm.deferred || HasOpenCollective(comm.work))) {
          ReportMisuse("the process exited during a collective");
        }
      }
    });
    return new std::list<Communicator>;
  }();
  return *communicators;
}

}  // namespace

Result Communicator::Fail(Result result, const std::string& why) {
  if (!failed()) {
    error = result;
    LastError() = why;
    Wake();
  }
  return error;
}

Result Communicator::FailForMisuse(Result result, const std::string& why) {
  return Reject(Fail(result, why), why);
}

void Communicator::LosePeer(const std::string& who) {
  if (GetSettings().hang_on_peer_death) return;
  Fail(Result::kRemoteError, "lost the connection to " + who);
}

Result Communicator::Complete(std::function<bool()> finish) {
  if (!blocking) {
    deferred = std::move(finish);
    deferred_by = std::this_thread::get_id();
    polls_left = Random(2, 4);
    return Result::kInProgress;
  }
  user = std::this_thread::get_id();
  Await([&] { return finish() || failed(); });
  user = {};
  return error;
}

Result Communicator::Poll() {
  if (deferred && polls_left > 0) {
    --polls_left;
  } else if (deferred && deferred()) {
    deferred = nullptr;
  }
  return deferred && !failed() ? Result::kInProgress : error;
}

void Communicator::Release() {
  released = true;
  Wake();
  const auto holds_us = [this](const Peer& peer) {
    if (peer.link == nullptr || peer.gone() || peer.aborted) return false;
    return (peer.on_this_node && !peer.finalized) ||
           (flushed && (!peer.said_goodbye || peer.unacknowledged > 0));
  };
  if (joined) Await([&] { return std::ranges::none_of(peers, holds_us); });
  Free();
}

void Communicator::Free() {
  released = true;
  freed = true;
  peers.clear();
  Wake();
}

Communicator& CreateCommunicator() { return Communicators().emplace_back(); }

Communicator* FindCommunicator(nccl::Comm handle) {
  for (Communicator& comm : Communicators()) {
    if (static_cast<void*>(&comm) != handle) continue;
    if (!comm.released) return &comm;
    return Reject(nullptr, "communicator used after destroy or abort");
  }
  return Reject(nullptr, "unknown communicator");
}

std::string& LastError() {
  static auto* const text = new std::string;
  return *text;
}

}  // namespace muster::doubles
