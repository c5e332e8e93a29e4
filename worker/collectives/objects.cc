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
#include "worker/collectives/parcel.h"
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

struct Envelope {
  Envelope() = default;
  explicit Envelope(const Parcel& parcel) : label(parcel.label) {
    if (holds_all()) CopyBytes(parcel.packed, enclosed);
  }

  bool holds_all() const { return label.packed_size <= enclosed.size(); }

  Label label;
  std::array<std::byte, 2048 - sizeof(Label)> enclosed{};
};

// What a rank has to send: its objects, or else the reason why not.
class Offer {
 public:
  Offer(const Team& team, std::span<const muster_bytes> objects,
        size_t expected, const ObjectSettings& settings)
      : rank_(team.own_rank()), codec_(settings.codec) {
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

  absl::StatusOr<Parcel> Wrap(size_t index, const Call& call) const {
    if (refusal_.empty()) return Pack(objects_[index], codec_, call);
    return Parcel{.label = {.size = refusal_.size(),
                            .packed_size = refusal_.size(),
                            .refused = 1},
                  .packed = std::as_bytes(std::span(refusal_))};
  }

 private:
  int rank_ = 0;
  muster_codec codec_ = MUSTER_UNCOMPRESSED;
  std::vector<ConstBytes> objects_;
  std::string refusal_;
};

absl::Status Refused(Context& context, ConstBytes reason) {
  context.verdict = absl::InvalidArgumentError(
      {reinterpret_cast<const char*>(reason.data()), reason.size()});
  return absl::OkStatus();
}

absl::Status Deliver(Context& context, const Label& label, Blob packed,
                     muster_bytes* result) {
  if (label.refused != 0) return Refused(context, packed.bytes());
  ASSIGN_OR_RETURN(Blob object, Unpack(label, std::move(packed), context.call));
  *result = object.Release();
  return absl::OkStatus();
}

absl::Status DeliverOwn(Context& context, const Offer& offer, size_t index,
                        muster_bytes* result) {
  if (!offer.refusal().empty()) {
    return Refused(context, std::as_bytes(std::span(offer.refusal())));
  }
  if (result == nullptr) return absl::OkStatus();
  ASSIGN_OR_RETURN(Blob copy, Blob::CopyOf(offer.object(index)));
  *result = copy.Release();
  return absl::OkStatus();
}

// The cast is safe: the root of a broadcast only reads its buffer.
absl::Status BroadcastOwn(Context& context, ConstBytes bytes) {
  return context.backend.for_host().Broadcast(
      {const_cast<std::byte*>(bytes.data()), bytes.size()},
      context.team.own_position());
}

absl::Status ScatterFromHere(Context& context, const Offer& offer,
                             muster_bytes* result) {
  const int self = context.team.own_position();
  std::vector<Parcel> parcels(context.team.size());
  std::vector<Envelope> envelopes(parcels.size());
  std::vector<Send> labels;
  std::vector<Send> payloads;
  for (int peer = 0; peer < context.team.size(); ++peer) {
    if (peer == self) continue;
    ASSIGN_OR_RETURN(parcels[peer], offer.Wrap(peer, context.call));
    Envelope& envelope = envelopes[peer] = Envelope(parcels[peer]);
    labels.push_back({peer, BytesOf(envelope)});
    if (!envelope.holds_all()) payloads.push_back({peer, parcels[peer].packed});
  }
  RETURN_IF_ERROR(context.backend.for_host().Exchange(labels, {}));
  RETURN_IF_ERROR(context.backend.for_host().Exchange(payloads, {}));
  return DeliverOwn(context, offer, self, result);
}

absl::Status ReceiveObject(Context& context, uint64_t limit,
                           absl::FunctionRef<absl::Status(Bytes)> receive,
                           muster_bytes* result) {
  Envelope envelope;
  RETURN_IF_ERROR(receive(BytesOf(envelope)));
  ASSIGN_OR_RETURN(Blob packed, MakeRoom(envelope.label, limit));
  if (envelope.holds_all()) {
    std::copy_n(envelope.enclosed.begin(), packed.bytes().size(),
                packed.bytes().begin());
  } else {
    RETURN_IF_ERROR(receive(packed.bytes()));
  }
  return Deliver(context, envelope.label, std::move(packed), result);
}

absl::Status SendToAll(Context& context, ConstBytes own,
                       const std::vector<Label>& labels,
                       const std::vector<Blob>& others) {
  Carrier& carrier = context.backend.for_host();
  const int self = context.team.own_position();
  const size_t largest =
      std::ranges::max(labels, {}, &Label::packed_size).packed_size;
  if (largest * labels.size() > kMostPaddedBytes) {
    for (int root = 0; root < context.team.size(); ++root) {
      RETURN_IF_ERROR(root == self
                          ? BroadcastOwn(context, own)
                          : carrier.Broadcast(others[root].bytes(), root));
    }
    return absl::OkStatus();
  }
  std::vector<std::byte> padded(largest * labels.size());
  const auto part = [&](size_t i) {
    return Bytes(padded).subspan(i * largest);
  };
  CopyBytes(own, part(self));
  RETURN_IF_ERROR(carrier.AllGather(padded));
  for (size_t i = 0; i < others.size(); ++i) {
    const Bytes room = others[i].bytes();
    CopyBytes(part(i).first(room.size()), room);
  }
  return absl::OkStatus();
}

// `results` is empty on a rank that only sends.
absl::Status Gather(Context& context, const Offer& offer, uint64_t limit,
                    std::optional<int> root, std::span<muster_bytes> results) {
  Carrier& carrier = context.backend.for_host();
  const int self = context.team.own_position();
  ASSIGN_OR_RETURN(const Parcel own, offer.Wrap(0, context.call));
  // Every rank sees every label, and so any refusal.
  std::vector<Label> labels(context.team.size());
  labels[self] = own.label;
  RETURN_IF_ERROR(carrier.AllGather(std::as_writable_bytes(std::span(labels))));
  const auto refused = std::ranges::find(labels, 1U, &Label::refused);
  if (refused != labels.end()) {
    const int refuser = static_cast<int>(refused - labels.begin());
    ASSIGN_OR_RETURN(const Blob reason, refuser == self
                                            ? Blob::CopyOf(own.packed)
                                            : MakeRoom(*refused, limit));
    RETURN_IF_ERROR(carrier.Broadcast(reason.bytes(), refuser));
    return Refused(context, reason.bytes());
  }
  if (root && *root != self) {
    return carrier.Exchange(std::array{Send{*root, own.packed}}, {});
  }

  std::vector<Blob> blobs(labels.size());
  std::vector<Receive> receives;
  for (int peer = 0; peer < context.team.size(); ++peer) {
    if (peer == self) continue;
    ASSIGN_OR_RETURN(blobs[peer], MakeRoom(labels[peer], limit));
    receives.push_back({peer, blobs[peer].bytes()});
  }
  RETURN_IF_ERROR(root ? carrier.Exchange({}, receives)
                       : SendToAll(context, own.packed, labels, blobs));
  for (int peer = 0; peer < context.team.size(); ++peer) {
    ASSIGN_OR_RETURN(blobs[peer],
                     peer == self ? Blob::CopyOf(offer.object(0))
                                  : Unpack(labels[peer], std::move(blobs[peer]),
                                           context.call));
  }
  std::ranges::transform(blobs, results.begin(), &Blob::Release);
  return absl::OkStatus();
}

absl::Status CheckReceiver(const muster_bytes* result,
                           const ObjectSettings& settings) {
  if (!settings.refusal.empty()) return Invalid("%s", settings.refusal);
  return result == nullptr ? Invalid("The result is NULL.") : absl::OkStatus();
}

Claim ClaimOf(const std::string& what, const ObjectSettings& settings) {
  return {.text = absl::StrCat(what, ", through ", NameOf(settings.via))};
}

std::span<const muster_bytes> Single(const muster_bytes* object) {
  return {object, object == nullptr ? 0U : 1U};
}

}  // namespace

absl::StatusOr<Operation> PlanScatterObject(
    const Team& team, std::span<const muster_bytes> objects,
    muster_bytes* result, int src, const ObjectSettings& settings) {
  ASSIGN_OR_RETURN(const int root, PositionOf(team, src, "source"));
  Operation operation = {
      ClaimOf(absl::StrCat("scatter of objects from rank ", src), settings)};
  if (team.own_rank() == src) {
    Offer offer(team, objects, team.size(), settings);
    if (result == nullptr) offer.Refuse("The result is NULL.");
    operation.run = [=](Context& context) {
      return ScatterFromHere(context, offer, result);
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

absl::StatusOr<Operation> PlanBroadcastObject(const Team& team,
                                              const muster_bytes* object,
                                              muster_bytes* result, int src,
                                              const ObjectSettings& settings) {
  ASSIGN_OR_RETURN(const int root, PositionOf(team, src, "source"));
  Operation operation = {ClaimOf(
      absl::StrCat("broadcast of an object from rank ", src), settings)};
  if (team.own_rank() == src) {
    const Offer offer(team, Single(object), 1, settings);
    operation.run = [=](Context& context) {
      ASSIGN_OR_RETURN(const Parcel parcel, offer.Wrap(0, context.call));
      Envelope envelope(parcel);
      RETURN_IF_ERROR(BroadcastOwn(context, BytesOf(envelope)));
      if (!envelope.holds_all())
        RETURN_IF_ERROR(BroadcastOwn(context, parcel.packed));
      return DeliverOwn(context, offer, 0, result);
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

absl::StatusOr<Operation> PlanGatherObject(const Team& team,
                                           const muster_bytes* object,
                                           std::span<muster_bytes> results,
                                           std::optional<int> dst,
                                           const ObjectSettings& settings) {
  std::optional<int> root;
  if (dst) {
    ASSIGN_OR_RETURN(root, PositionOf(team, *dst, "destination"));
  }
  Offer offer(team, Single(object), 1, settings);
  if (dst.value_or(team.own_rank()) == team.own_rank() &&
      std::ssize(results) != team.size()) {
    offer.Refuse(absl::StrFormat("It has room for %d results, but needs %d.",
                                 results.size(), team.size()));
  }
  return Operation{
      .claim = ClaimOf(dst ? absl::StrCat("gather of objects to rank ", *dst)
                           : "all-gather of objects",
                       settings),
      .run = [=](Context& context) {
        return Gather(context, offer, settings.limit, root, results);
      }};
}

}  // namespace muster::worker
