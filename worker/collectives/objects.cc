// Headers go first, and then the objects at their exact sizes. In a scatter or
// a broadcast, a small object travels in one message with its header.
#include "worker/collectives/objects.h"

#include <algorithm>
#include <array>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "common/status_macros.h"
#include "worker/collectives/arguments.h"
#include "worker/collectives/packed_object.h"
#include "worker/core/copy_bytes.h"

namespace muster::worker {
namespace {

// Up to here, one all-gather of padded parts beats a broadcast for each rank.
constexpr size_t kMostPaddedBytes = size_t{1} << 20;
constexpr size_t kLongestRefusal = 2000;

template <typename T>
Bytes BytesOf(T& value) {
  return std::as_writable_bytes(std::span(&value, 1));
}

struct FirstMessage {
  FirstMessage() = default;
  explicit FirstMessage(const PackedObject& packed) : header(packed.header) {
    if (has_whole_payload()) CopyBytes(packed.payload, inline_payload);
  }

  bool has_whole_payload() const {
    return header.packed_size <= inline_payload.size();
  }

  ObjectHeader header;
  std::array<std::byte, 2048 - sizeof(ObjectHeader)> inline_payload{};
};

// What a rank has to send: its objects, or else the reason why not.
class OutgoingObjects {
 public:
  OutgoingObjects(const GroupMembers& members,
                  std::span<const muster_bytes> objects, size_t expected,
                  const ObjectSettings& settings)
      : rank_(members.own_rank()), codec_(settings.codec) {
    if (!settings.refusal.empty()) Refuse(settings.refusal);
    if (objects.size() != expected) {
      Refuse(absl::StrFormat("It passed %d objects, but must pass %d.",
                             objects.size(), expected));
    }
    for (const muster_bytes& object : objects) {
      if (object.data == nullptr && object.size != 0) {
        Refuse("An object has a size but no data.");
        return;
      }
      if (object.size > settings.limit) {
        Refuse(absl::StrFormat(
            "An object has %d bytes, but the limit is %d. Raise "
            "max_object_bytes on every rank.",
            object.size, settings.limit));
      }
      objects_.emplace_back(static_cast<const std::byte*>(object.data),
                            object.size);
    }
  }

  // The first reason counts.
  void Refuse(const std::string& reason) {
    if (!refusal_.empty()) return;
    refusal_ = absl::StrCat("On rank ", rank_, ": ",
                            reason.substr(0, kLongestRefusal));
  }

  ConstBytes object(size_t index) const { return objects_[index]; }
  const std::string& refusal() const { return refusal_; }

  absl::StatusOr<PackedObject> Wrap(size_t index, const Call& call) const {
    if (refusal_.empty()) return Pack(objects_[index], codec_, call);
    return PackedObject{.header = {.size = refusal_.size(),
                                   .packed_size = refusal_.size(),
                                   .refused = 1},
                        .payload = std::as_bytes(std::span(refusal_))};
  }

 private:
  int rank_ = 0;
  muster_codec codec_ = MUSTER_UNCOMPRESSED;
  std::vector<ConstBytes> objects_;
  std::string refusal_;
};

absl::Status Refused(Context& context, ConstBytes reason) {
  context.shared_error = absl::InvalidArgumentError(
      {reinterpret_cast<const char*>(reason.data()), reason.size()});
  return absl::OkStatus();
}

absl::Status Deliver(Context& context, const ObjectHeader& header, Blob payload,
                     muster_bytes* result) {
  if (header.refused != 0) return Refused(context, payload.bytes());
  ASSIGN_OR_RETURN(Blob object,
                   Unpack(header, std::move(payload), context.call));
  *result = object.Release();
  return absl::OkStatus();
}

absl::Status DeliverOwn(Context& context, const OutgoingObjects& outgoing,
                        size_t index, muster_bytes* result) {
  if (!outgoing.refusal().empty()) {
    return Refused(context, std::as_bytes(std::span(outgoing.refusal())));
  }
  if (result == nullptr) return absl::OkStatus();
  ASSIGN_OR_RETURN(Blob copy, Blob::CopyOf(outgoing.object(index)));
  *result = copy.Release();
  return absl::OkStatus();
}

// The cast is safe: the root of a broadcast only reads its buffer.
absl::Status BroadcastOwn(Context& context, ConstBytes bytes) {
  return context.backend.for_host().Broadcast(
      {const_cast<std::byte*>(bytes.data()), bytes.size()},
      context.members.own_position());
}

absl::Status ScatterFromHere(Context& context, const OutgoingObjects& outgoing,
                             muster_bytes* result) {
  const int self = context.members.own_position();
  std::vector<PackedObject> packed(context.members.size());
  std::vector<FirstMessage> first_messages(packed.size());
  std::vector<Send> headers;
  std::vector<Send> payloads;
  for (int peer = 0; peer < context.members.size(); ++peer) {
    if (peer == self) continue;
    ASSIGN_OR_RETURN(packed[peer], outgoing.Wrap(peer, context.call));
    FirstMessage& first = first_messages[peer] = FirstMessage(packed[peer]);
    headers.push_back({peer, BytesOf(first)});
    if (!first.has_whole_payload())
      payloads.push_back({peer, packed[peer].payload});
  }
  RETURN_IF_ERROR(context.backend.for_host().Exchange(headers, {}));
  RETURN_IF_ERROR(context.backend.for_host().Exchange(payloads, {}));
  return DeliverOwn(context, outgoing, self, result);
}

absl::Status ReceiveObject(Context& context, uint64_t limit,
                           absl::FunctionRef<absl::Status(Bytes)> receive,
                           muster_bytes* result) {
  FirstMessage first;
  RETURN_IF_ERROR(receive(BytesOf(first)));
  ASSIGN_OR_RETURN(Blob payload, AllocatePayload(first.header, limit));
  if (first.has_whole_payload()) {
    std::copy_n(first.inline_payload.begin(), payload.bytes().size(),
                payload.bytes().begin());
  } else {
    RETURN_IF_ERROR(receive(payload.bytes()));
  }
  return Deliver(context, first.header, std::move(payload), result);
}

absl::Status SendToAll(Context& context, ConstBytes own,
                       const std::vector<ObjectHeader>& headers,
                       const std::vector<Blob>& others) {
  BasicCollectives& collectives = context.backend.for_host();
  const int self = context.members.own_position();
  const size_t largest =
      std::ranges::max(headers, {}, &ObjectHeader::packed_size).packed_size;
  if (largest * headers.size() > kMostPaddedBytes) {
    for (int root = 0; root < context.members.size(); ++root) {
      RETURN_IF_ERROR(root == self
                          ? BroadcastOwn(context, own)
                          : collectives.Broadcast(others[root].bytes(), root));
    }
    return absl::OkStatus();
  }
  std::vector<std::byte> padded(largest * headers.size());
  const auto part = [&](size_t i) {
    return Bytes(padded).subspan(i * largest);
  };
  CopyBytes(own, part(self));
  RETURN_IF_ERROR(collectives.AllGather(padded));
  for (size_t i = 0; i < others.size(); ++i) {
    const Bytes room = others[i].bytes();
    CopyBytes(part(i).first(room.size()), room);
  }
  return absl::OkStatus();
}

// `results` is empty on a rank that only sends.
absl::Status Gather(Context& context, const OutgoingObjects& outgoing,
                    uint64_t limit, std::optional<int> root,
                    std::span<muster_bytes> results) {
  BasicCollectives& collectives = context.backend.for_host();
  const int self = context.members.own_position();
  ASSIGN_OR_RETURN(const PackedObject own, outgoing.Wrap(0, context.call));
  // Every rank sees every header, and so any refusal.
  std::vector<ObjectHeader> headers(context.members.size());
  headers[self] = own.header;
  RETURN_IF_ERROR(
      collectives.AllGather(std::as_writable_bytes(std::span(headers))));
  const auto refused = std::ranges::find(headers, 1U, &ObjectHeader::refused);
  if (refused != headers.end()) {
    const int refuser = static_cast<int>(refused - headers.begin());
    ASSIGN_OR_RETURN(const Blob reason, refuser == self
                                            ? Blob::CopyOf(own.payload)
                                            : AllocatePayload(*refused, limit));
    RETURN_IF_ERROR(collectives.Broadcast(reason.bytes(), refuser));
    return Refused(context, reason.bytes());
  }
  if (root && *root != self) {
    return collectives.Exchange(std::array{Send{*root, own.payload}}, {});
  }

  std::vector<Blob> blobs(headers.size());
  std::vector<Receive> receives;
  for (int peer = 0; peer < context.members.size(); ++peer) {
    if (peer == self) continue;
    ASSIGN_OR_RETURN(blobs[peer], AllocatePayload(headers[peer], limit));
    receives.push_back({peer, blobs[peer].bytes()});
  }
  RETURN_IF_ERROR(root ? collectives.Exchange({}, receives)
                       : SendToAll(context, own.payload, headers, blobs));
  for (int peer = 0; peer < context.members.size(); ++peer) {
    ASSIGN_OR_RETURN(
        blobs[peer],
        peer == self
            ? Blob::CopyOf(outgoing.object(0))
            : Unpack(headers[peer], std::move(blobs[peer]), context.call));
  }
  std::ranges::transform(blobs, results.begin(), &Blob::Release);
  return absl::OkStatus();
}

absl::Status CheckReceiver(const muster_bytes* result,
                           const ObjectSettings& settings) {
  if (!settings.refusal.empty()) return Invalid("%s", settings.refusal);
  return result == nullptr ? Invalid("The result is NULL.") : absl::OkStatus();
}

CallSignature SignatureOf(const std::string& what,
                          const ObjectSettings& settings) {
  return {.text = absl::StrCat(what, ", through ", NameOf(settings.via))};
}

std::span<const muster_bytes> Single(const muster_bytes* object) {
  return {object, object == nullptr ? 0U : 1U};
}

}  // namespace

absl::StatusOr<Operation> PlanScatterObject(
    const GroupMembers& members, std::span<const muster_bytes> objects,
    muster_bytes* result, int src, const ObjectSettings& settings) {
  ASSIGN_OR_RETURN(const int root, PositionOf(members, src, "source"));
  Operation operation = {SignatureOf(
      absl::StrCat("scatter of objects from rank ", src), settings)};
  if (members.own_rank() == src) {
    OutgoingObjects outgoing(members, objects, members.size(), settings);
    if (result == nullptr) outgoing.Refuse("The result is NULL.");
    operation.run = [=](Context& context) {
      return ScatterFromHere(context, outgoing, result);
    };
    return operation;
  }
  RETURN_IF_ERROR(CheckReceiver(result, settings));
  operation.run = [=](Context& context) {
    const auto receive = [&](Bytes bytes) {
      return context.backend.for_host().Exchange(
          {}, std::array{Receive{root, bytes}});
    };
    return ReceiveObject(context, settings.limit, receive, result);
  };
  return operation;
}

absl::StatusOr<Operation> PlanBroadcastObject(const GroupMembers& members,
                                              const muster_bytes* object,
                                              muster_bytes* result, int src,
                                              const ObjectSettings& settings) {
  ASSIGN_OR_RETURN(const int root, PositionOf(members, src, "source"));
  Operation operation = {SignatureOf(
      absl::StrCat("broadcast of an object from rank ", src), settings)};
  if (members.own_rank() == src) {
    const OutgoingObjects outgoing(members, Single(object), 1, settings);
    operation.run = [=](Context& context) {
      ASSIGN_OR_RETURN(const PackedObject packed,
                       outgoing.Wrap(0, context.call));
      FirstMessage first(packed);
      RETURN_IF_ERROR(BroadcastOwn(context, BytesOf(first)));
      if (!first.has_whole_payload())
        RETURN_IF_ERROR(BroadcastOwn(context, packed.payload));
      return DeliverOwn(context, outgoing, 0, result);
    };
    return operation;
  }
  RETURN_IF_ERROR(CheckReceiver(result, settings));
  operation.run = [=](Context& context) {
    const auto receive = [&](Bytes bytes) {
      return context.backend.for_host().Broadcast(bytes, root);
    };
    return ReceiveObject(context, settings.limit, receive, result);
  };
  return operation;
}

absl::StatusOr<Operation> PlanGatherObject(const GroupMembers& members,
                                           const muster_bytes* object,
                                           std::span<muster_bytes> results,
                                           std::optional<int> dst,
                                           const ObjectSettings& settings) {
  std::optional<int> root;
  if (dst) {
    ASSIGN_OR_RETURN(root, PositionOf(members, *dst, "destination"));
  }
  OutgoingObjects outgoing(members, Single(object), 1, settings);
  if (dst.value_or(members.own_rank()) == members.own_rank() &&
      std::ssize(results) != members.size()) {
    outgoing.Refuse(absl::StrFormat("It has room for %d results, but needs %d.",
                                    results.size(), members.size()));
  }
  return Operation{
      .signature =
          SignatureOf(dst ? absl::StrCat("gather of objects to rank ", *dst)
                          : "all-gather of objects",
                      settings),
      .run = [=](Context& context) {
        return Gather(context, outgoing, settings.limit, root, results);
      }};
}

}  // namespace muster::worker
