#include "launcher/runtime/snapshots/part_transfer.h"

#include <algorithm>
#include <thread>
#include <utility>
#include <vector>

#include "absl/strings/str_format.h"
#include "common/snapshot/part_file.h"
#include "common/status_macros.h"
#include "launcher/runtime/net/sockets.h"

namespace muster {
namespace {

constexpr int kMaxConnections = 64;
constexpr absl::Duration kConnectTimeout = absl::Seconds(5);

absl::StatusOr<PeerStream> Dial(const proto::LoopDirection::Transfer& transfer,
                                const PeerCredentials* credentials) {
  if (transfer.port() == 0) return absl::UnavailableError("it cannot listen");
  ASSIGN_OR_RETURN(const std::vector<SocketAddress> addresses,
                   Resolve(transfer.host(), transfer.port()));
  ASSIGN_OR_RETURN(UniqueFd socket, Connect(addresses, kConnectTimeout));
  return PeerStream::Open(std::move(socket), PeerStream::Side::kClient,
                          credentials);
}

absl::Status Download(PeerStream& stream, const proto::Part& part, int to) {
  RETURN_IF_ERROR(stream.Write(part.digest()));
  char found = 0;
  RETURN_IF_ERROR(stream.Read({&found, 1}));
  if (found == 0) return absl::NotFoundError("it no longer has the part");
  std::string chunk;
  for (uint64_t at = 0; at < part.size(); at += chunk.size()) {
    chunk.resize(std::min<uint64_t>(kChunkBytes, part.size() - at));
    RETURN_IF_ERROR(stream.Read(chunk));
    if (!WriteAt(to, at, chunk)) return FileError("keep", "a copy");
  }
  ASSIGN_OR_RETURN(const std::string digest, DigestOf(to, part.size()));
  return digest == part.digest()
             ? absl::OkStatus()
             : absl::DataLossError("a part does not match its checksum");
}

}  // namespace

PartServer::PartServer(Loop& loop, UniqueFd listener,
                       const PeerCredentials* credentials,
                       std::function<HeldPart(const std::string&)> find)
    : credentials_(credentials),
      find_(std::move(find)),
      silent_(loop,
              [this](char /*first_byte*/, UniqueFd connection) {
                if (connections_ >= kMaxConnections) return;
                ++connections_;
                std::thread([this, fd = std::move(connection)]() mutable {
                  Serve(std::move(fd)).IgnoreError();
                  --connections_;
                }).detach();
              }),
      listener_(loop, std::move(listener),
                [this](UniqueFd fd) { silent_.Dispatch(std::move(fd)); }) {}

uint32_t PartServer::port() const { return OwnEnd(listener_.fd()).Port(); }

absl::Status PartServer::Serve(UniqueFd connection) const {
  ASSIGN_OR_RETURN(PeerStream stream,
                   PeerStream::Open(std::move(connection),
                                    PeerStream::Side::kServer, credentials_));
  while (true) {
    std::string digest(kDigestBytes, '\0');
    RETURN_IF_ERROR(stream.Read(digest));
    const HeldPart part = find_(digest);
    RETURN_IF_ERROR(stream.Write(std::string(1, part.buffer ? 1 : 0)));
    if (!part.buffer) return absl::OkStatus();
    RETURN_IF_ERROR(ReadChunks(
        part.buffer->fd.get(), part.size,
        [&](std::string_view chunk) { return stream.Write(chunk); }));
  }
}

absl::Status FetchParts(const proto::LoopDirection::Transfer& transfer,
                        const PeerCredentials* credentials, BufferPool& pool,
                        BufferPool::Request request, HeldParts& parts) {
  // Room comes first, since the server does not wait for a slow disk.
  std::vector<const proto::Part*> missing;
  for (const proto::RankState& state : transfer.ranks()) {
    for (const proto::Part& part : state.parts()) {
      if (parts.contains(part.digest())) continue;
      request.size = part.size();
      ASSIGN_OR_RETURN(auto buffer, pool.Take(request));
      parts[part.digest()] = {std::move(buffer), part.size()};
      missing.push_back(&part);
    }
  }
  if (missing.empty()) return absl::OkStatus();
  absl::StatusOr<PeerStream> stream = Dial(transfer, credentials);
  absl::Status status = stream.status();
  for (auto part = missing.begin(); status.ok() && part != missing.end();
       ++part)
    status =
        Download(*stream, **part, parts[(*part)->digest()].buffer->fd.get());
  if (status.ok()) return status;
  return absl::UnavailableError(absl::StrFormat(
      "Cannot fetch from %s, port %d: %s. Check that the nodes can reach each "
      "other on any port.",
      transfer.host(), transfer.port(), status.message()));
}

}  // namespace muster
