#include "tests/double/communicator.h"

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
        if (!comm.freed) ReportLeak("a communicator");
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

void Communicator::Free() {
  freed = true;
  peers.clear();
  Wake();
}

Communicator& CreateCommunicator() { return Communicators().emplace_back(); }

Communicator* FindCommunicator(nccl::Comm handle) {
  for (Communicator& comm : Communicators()) {
    if (static_cast<void*>(&comm) != handle) continue;
    if (!comm.freed) return &comm;
    return Reject(nullptr, "communicator used after destroy or abort");
  }
  return Reject(nullptr, "unknown communicator");
}

std::string& LastError() {
  static auto* const text = new std::string;
  return *text;
}

}  // namespace muster::doubles
