#include "launcher/core/kv/key_service.h"

#include <utility>

#include "absl/strings/str_format.h"
#include "common/store_rules.h"
#include "launcher/base/wording.h"
#include "launcher/core/kv/requests.h"

namespace muster {

using proto::StoreReply;
using proto::StoreRequest;
using proto::StoreToAgent;
using proto::StoreToMaster;

KeyService::KeyService(KeyTable& table, uint32_t world_size, Send send,
                       NameRanks name_ranks)
    : table_(table),
      world_size_(world_size),
      send_(std::move(send)),
      name_ranks_(std::move(name_ranks)) {}

void KeyService::OnMessage(uint64_t from, StoreToMaster message) {
  Node& node = nodes_[from];
  node.epoch = message.epoch();
  for (const uint64_t id : message.closed_calls()) {
    if (const auto call = node.calls.find(id); call != node.calls.end()) {
      Withdraw(call->second);
      Unsave(call->second);
      node.calls.erase(call);
    }
  }
  if (message.has_open()) {
    const auto& open = message.open().calls();
    CloseAllBut(node, {open.begin(), open.end()});
  } else if (message.has_begin()) {
    OnBegin(from, message.call(), message.begin());
  } else if (message.has_upload() || message.has_download()) {
    StoreToAgent receipt;
    std::string& piece = *receipt.mutable_piece();
    if (const auto found = node.calls.find(message.call());
        found != node.calls.end()) {
      Call& call = found->second;
      if (message.has_upload()) {
        OnUpload(call, std::move(*message.mutable_upload()));
      } else if (call.download != nullptr &&
                 message.download() < call.download->pieces().size()) {
        piece = call.download->pieces()[message.download()];
      }
    }
    Tell(from, message.call(), std::move(receipt));
  }
  AdmitUploads();
}

void KeyService::OnNodeGone(uint64_t node) {
  if (!nodes_.contains(node)) return;
  CloseAllBut(nodes_.at(node), {});
  AdmitUploads();
}

size_t KeyService::open_calls() const {
  size_t count = 0;
  for (const auto& [id, node] : nodes_) count += node.calls.size();
  return count;
}

void KeyService::OnBegin(uint64_t node, uint64_t id,
                         const StoreToMaster::Call& begin) {
  std::map<uint64_t, Call>& calls = nodes_.at(node).calls;
  // An agent keeps to both limits by itself.
  if (begin.rank() >= world_size_ ||
      (calls.size() > 2 * kMaxOpenCalls && !calls.contains(id))) {
    return;
  }
  const auto [entry, is_new] = calls.try_emplace(id);
  Call& call = entry->second;
  if (is_new) {
    call = {.node = node, .id = id, .rank = begin.rank(), .pid = begin.pid()};
    const absl::Status checked = CheckStoreRequest(begin.request());
    if (!checked.ok()) return Answer(call, checked);
    call.request = begin.request();
    Execute(call);
  } else if (call.answer) {
    Tell(node, id, *call.answer);
  } else if (call.upload && begin.timed_out_after_ms() <= 0) {
    AskForPieces(call);
  }
  if (!call.answer && begin.timed_out_after_ms() > 0) {
    TimeOut(call, Brief(absl::Milliseconds(begin.timed_out_after_ms())));
  }
}

void KeyService::Execute(Call& call) {
  switch (call.request.operation()) {
    case StoreRequest::SET:
      return Set(call);
    case StoreRequest::GET:
      return Get(call);
    case StoreRequest::ADD:
      return Answer(call, Add(call.request));
    case StoreRequest::DELETE:
      return Answer(call, Delete(call.request));
    case StoreRequest::DELETE_PREFIX:
    case StoreRequest::LIST:
      return Answer(call, Page(call.request));
    case StoreRequest::BARRIER:
      return Arrive(call);
    case StoreRequest::ONCE_BEGIN:
    case StoreRequest::LOCK:
      return Claim(call);
    case StoreRequest::ONCE_END:
    case StoreRequest::UNLOCK:
      return Answer(call, Release(call));
    default:
      Answer(call, absl::UnimplementedError(
                       "The master does not know this request. Install the "
                       "same version of muster on all nodes."));
  }
}

void KeyService::TimeOut(Call& call, const std::string& timeout) {
  const std::string subject = Subject(call.request);
  std::string message;
  switch (call.request.operation()) {
    case StoreRequest::GET:
      message =
          absl::StrFormat("No rank set the %s within %s.", subject, timeout);
      break;
    case StoreRequest::BARRIER:
      message = absl::StrFormat("After %s, %s", timeout,
                                Absentees(call.request.name()));
      break;
    case StoreRequest::LOCK:
      message = absl::StrFormat("After %s, the %s is still held by %s.",
                                timeout, subject, Holder(KeyOf(call.request)));
      break;
    case StoreRequest::ONCE_BEGIN:
      message = absl::StrFormat("After %s, the %s is still being done by %s.",
                                timeout, subject, Holder(KeyOf(call.request)));
      break;
    default:
      message = absl::StrFormat(
          "The value for the %s did not reach the master within %s, and was "
          "not stored. Raise the timeout.",
          subject, timeout);
  }
  Withdraw(call);
  Answer(call, absl::DeadlineExceededError(message));
}

void KeyService::Withdraw(Call& call) {
  const StoreRequest::Operation operation = call.request.operation();
  if (operation == StoreRequest::LOCK ||
      operation == StoreRequest::ONCE_BEGIN) {
    return LeaveQueue(call);
  }
  if (call.answer) return;
  if (operation == StoreRequest::BARRIER) return LeaveBarrier(call);
  if (operation == StoreRequest::SET) return EndUpload(call);
  const auto readers = readers_.find(KeyOf(call.request));
  readers->second.erase({call.node, call.id});
  if (readers->second.empty()) readers_.erase(readers);
}

void KeyService::CloseAllBut(Node& node, const std::set<uint64_t>& open) {
  for (auto next = node.calls.begin(); next != node.calls.end();) {
    const auto call = next++;
    if (open.contains(call->first)) continue;
    Withdraw(call->second);
    Unsave(call->second);
    node.calls.erase(call);
  }
}

void KeyService::Answer(Call& call, const absl::StatusOr<StoreReply>& reply) {
  StoreToAgent& answer = call.answer.emplace();
  if (reply.ok()) {
    *answer.mutable_reply() = *reply;
  } else {
    answer.mutable_error()->set_code(static_cast<int>(reply.status().code()));
    answer.mutable_error()->set_message(std::string(reply.status().message()));
  }
  Save(call);
  Tell(call.node, call.id, answer);
}

void KeyService::Tell(uint64_t node, uint64_t id, StoreToAgent message) {
  message.set_epoch(nodes_.at(node).epoch);
  message.set_call(id);
  send_(node, message);
}

StoreReply KeyService::YesOrNo(bool yes) {
  StoreReply reply;
  reply.set_yes(yes);
  return reply;
}

}  // namespace muster
