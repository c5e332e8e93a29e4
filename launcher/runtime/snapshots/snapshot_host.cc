#include "launcher/runtime/snapshots/snapshot_host.h"

#include <limits>
#include <memory>
#include <thread>
#include <utility>

#include "common/snapshot/checkpoint_writer.h"
#include "common/snapshot/checkpoints.h"
#include "common/snapshot/part_file.h"
#include "common/snapshot/rules.h"
#include "common/status_macros.h"
#include "launcher/base/event/background.h"
#include "launcher/base/wording.h"
#include "launcher/runtime/net/sockets.h"

namespace muster {
namespace {

// The user of the buffers for other nodes' parts.
constexpr uint32_t kPeers = std::numeric_limits<uint32_t>::max();

constexpr absl::Duration kWarningInterval = absl::Minutes(10);

void Touch(const PartBuffer& buffer) {
  const std::string zeros(kChunkBytes, '\0');
  for (uint64_t at = 0; at < buffer.capacity; at += zeros.size()) {
    if (!WriteAt(buffer.fd.get(), at,
                 std::string_view(zeros).substr(0, buffer.capacity - at)))
      return;
  }
}

}  // namespace

template <typename Work, typename Callback>
void SnapshotHost::Run(Work work, Callback done) {
  InBackground(
      loop_, std::move(work), [this, done = std::move(done)](auto& result) {
        if (const std::string text = pool_.TakeWarning(); !text.empty())
          around_.say(Printable("warning: " + text));
        around_.relay();
        done(std::move(result));
      });
}

void SnapshotHost::BeginGeneration(const std::string& agent_socket,
                                   uint32_t workers) {
  socket_.emplace(
      loop_, agent_socket + kLoopSocketSuffix, workers,
      LoopSocket::Handlers{
          .relay = [this]() -> LoopRelay& { return *around_.relay(); },
          .reuse = std::bind_front(&BufferPool::Reuse, &pool_),
          .take = std::bind_front(&SnapshotHost::TakeBuffer, this),
          .find = [this](const auto& digest) { return Find(digest).buffer; }});
}

void SnapshotHost::TakeBuffer(BufferPool::Request request,
                              std::function<void(LoopSocket::Buffer)> done) {
  Run(
      [this, request, meter = TransientMeter()]() mutable {
        request.transient_bytes = meter();
        auto buffer = pool_.Take(request);
        // The pages come now, and not while the worker copies.
        if (buffer.ok() && (*buffer)->in_memory) Touch(**buffer);
        return buffer;
      },
      [this, done = std::move(done)](absl::StatusOr<LoopSocket::Buffer> taken) {
        if (!taken.ok() && MonotonicNow() >= next_warning_) {
          next_warning_ = MonotonicNow() + kWarningInterval;
          around_.say(Printable("warning: snapshots are being skipped. " +
                                std::string(taken.status().message())));
        }
        done(std::move(taken).value_or(nullptr));
      });
}

void SnapshotHost::OpenFolder(
    const proto::LoopOptions& options, bool lists_checkpoints,
    Done<absl::StatusOr<proto::LoopReport::Opening>> done) {
  Run(
      [=]() -> absl::StatusOr<proto::LoopReport::Opening> {
        proto::LoopReport::Opening found;
        ASSIGN_OR_RETURN(const std::string id, PrepareFolder(options.folder()));
        found.set_folder_id(Printable(id.substr(0, 64)));
        if (!lists_checkpoints) return found;
        CompleteDrafts(options);
        RETURN_IF_ERROR(ListCheckpoints(options.folder(), found));
        return found;
      },
      std::move(done));
}

uint32_t SnapshotHost::Serve() {
  if (!server_) {
    if (credentials_ == nullptr)
      credentials_ = PeerCredentials::From(around_.identity);
    absl::StatusOr<UniqueFd> listener = Listen(around_.bind_address, 0);
    if (!listener.ok()) return 0;
    server_.emplace(loop_, *std::move(listener), credentials_.get(),
                    std::bind_front(&SnapshotHost::Find, this));
  }
  return server_->port();
}

void SnapshotHost::Seal(uint32_t local_rank,
                        Done<absl::StatusOr<proto::RankState>> done) {
  auto sealed = std::make_shared<HeldParts>();
  Run(
      [sealed, reserved = socket_
                              ? socket_->TakeReserved(local_rank)
                              : std::vector<LoopSocket::Reserved>()]() mutable
          -> absl::StatusOr<proto::RankState> {
        proto::RankState state;
        for (auto& [part, buffer] : reserved) {
          ASSIGN_OR_RETURN(*part.mutable_digest(),
                           DigestOf(buffer->fd.get(), part.size()));
          (*sealed)[part.digest()] = {std::move(buffer), part.size()};
          *state.add_parts() = part;
        }
        return state;
      },
      [this, sealed,
       done = std::move(done)](absl::StatusOr<proto::RankState> state) {
        if (state.ok()) Keep(*sealed);
        done(std::move(state));
      });
}

void SnapshotHost::Fetch(const proto::LoopOptions& options,
                         std::vector<proto::LoopDirection::Transfer> transfers,
                         Done<absl::Status> done) {
  auto parts = std::make_shared<HeldParts>();
  for (const auto& transfer : transfers) Pin(transfer.ranks(), *parts);
  Run(
      [this, parts, transfers = std::move(transfers),
       credentials = credentials_, folder = options.folder(),
       meter = TransientMeter()] {
        const BufferPool::Request request = {
            .user = kPeers, .folder = folder, .transient_bytes = meter()};
        for (const auto& transfer : transfers) {
          RETURN_IF_ERROR(
              FetchParts(transfer, credentials.get(), pool_, request, *parts));
        }
        return absl::OkStatus();
      },
      [this, parts, done = std::move(done)](const absl::Status& status) {
        if (status.ok()) Keep(*parts);
        done(status);
      });
}

void SnapshotHost::Retain(const std::set<std::string>& digests) {
  {
    const std::lock_guard lock(mutex_);
    std::erase_if(parts_, [&](const auto& part) {
      return !digests.contains(part.first);
    });
  }
  // A loop whose first snapshot was given up needs its buffers for the next.
  const bool all = digests.empty() && !(socket_ && socket_->in_use());
  std::thread([this, all, meter = TransientMeter()] {
    all ? pool_.Clear() : pool_.Trim(meter());
  }).detach();
}

void SnapshotHost::Write(const proto::LoopOptions& options,
                         const proto::Snapshot& snapshot,
                         Done<absl::StatusOr<bool>> done) {
  HeldParts parts;
  Pin(snapshot.ranks(), parts);
  writes_.emplace_back([=, this] {
    Run(
        [=] {
          return WriteSnapshot(options, snapshot, [&](const proto::Part& part) {
            const auto held = parts.find(part.digest());
            return held == parts.end() ? -1 : held->second.buffer->fd.get();
          });
        },
        [this, done](absl::StatusOr<bool> whole) {
          writes_.pop_front();
          if (!writes_.empty()) writes_.front()();
          done(std::move(whole));
        });
  });
  if (writes_.size() == 1) writes_.front()();
}

void SnapshotHost::Verify(const proto::LoopOptions& options, uint64_t step,
                          std::function<bool(uint32_t rank)> included,
                          Done<absl::Status> done) {
  Run([=] { return VerifyCheckpoint(options.folder(), step, included); },
      std::move(done));
}

void SnapshotHost::Tell(uint32_t local_rank, const proto::LoopReply& reply) {
  if (socket_) socket_->Tell(local_rank, reply);
}

HeldPart SnapshotHost::Find(const std::string& digest) {
  const std::lock_guard lock(mutex_);
  const auto part = parts_.find(digest);
  return part == parts_.end() ? HeldPart() : part->second;
}

void SnapshotHost::Pin(
    const google::protobuf::RepeatedPtrField<proto::RankState>& ranks,
    HeldParts& pinned) {
  for (const proto::RankState& state : ranks) {
    for (const proto::Part& part : state.parts()) {
      if (HeldPart held = Find(part.digest()); held.buffer != nullptr)
        pinned[part.digest()] = std::move(held);
    }
  }
}

void SnapshotHost::Keep(HeldParts& more) {
  const std::lock_guard lock(mutex_);
  parts_.merge(more);
  more.clear();
}

std::function<uint64_t()> SnapshotHost::TransientMeter() const {
  if (socket_) return socket_->TransientMeter();
  return [] { return uint64_t{0}; };
}

}  // namespace muster
