#include "launcher/runtime/frameworks/pmix/relay.h"

#include <netinet/in.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <cstdint>
#include <cstring>
#include <string_view>
#include <utility>

#include "launcher/base/files.h"

namespace muster {
namespace {

using std::string_view_literals::operator""sv;

constexpr int kFencesOfInit = 2;
constexpr size_t kMaxFenceBytes = 4096;

struct Header {
  uint32_t client;
  uint32_t tag;   // which the reply repeats
  uint32_t size;  // of the body, in network order
  uint32_t padding;
};

std::optional<Header> HeaderOfWholeMessage(std::string_view bytes) {
  Header header{};
  if (bytes.size() < sizeof header) return std::nullopt;
  std::memcpy(&header, bytes.data(), sizeof header);
  if (bytes.size() - sizeof header < ntohl(header.size)) return std::nullopt;
  return header;
}

// A body begins with a count of one and the command, as version 4 packs them or
// as version 3 does.
bool IsFence(std::string_view bytes) {
  if (!HeaderOfWholeMessage(bytes)) return false;
  bytes.remove_prefix(sizeof(Header));
  return bytes.starts_with("\2\3"sv) || bytes.starts_with("\0\0\0\1\3"sv);
}

// Nullopt at the end.
std::optional<std::string> Read(int socket) {
  std::array<char, 65536> buffer;
  const ssize_t size = read(socket, buffer.data(), buffer.size());
  if (size > 0) return std::string(buffer.data(), size);
  if (size < 0 && (errno == EAGAIN || errno == EINTR)) return "";
  return std::nullopt;
}

}  // namespace

PmixRelay::PmixRelay(Loop& loop, UniqueFd client, UniqueFd library,
                     Events events)
    : client_(std::move(client)),
      library_(std::move(library)),
      events_(std::move(events)),
      client_watch_(loop, client_.get(), [this](auto) { FromClient(); }) {
  library_watch_.emplace(loop, library_.get(), [this](auto) { FromLibrary(); });
}

void PmixRelay::FromClient() {
  const std::optional<std::string> bytes = Read(client_.get());
  if (!bytes) return std::exchange(events_.on_client_gone, nullptr)();
  if (released_) {
    unanswered_ += *bytes;
    return AnswerWithNothing();
  }
  WriteFully(library_.get(), *bytes);
  if (IsFence(unanswered_) || unanswered_.size() > kMaxFenceBytes) return;
  unanswered_ += *bytes;
  if (IsFence(unanswered_)) ++fences_;
  if (IsFinalizing()) events_.on_finalizing();
}

void PmixRelay::FromLibrary() {
  const std::optional<std::string> bytes = Read(library_.get());
  if (!bytes) {
    library_watch_.reset();
    if (!released_) events_.on_refused();
  } else if (!released_ && !bytes->empty()) {
    unanswered_.clear();
    WriteFully(client_.get(), *bytes);
  }
}

bool PmixRelay::IsFinalizing() const {
  return !released_ && fences_ > kFencesOfInit && IsFence(unanswered_);
}

bool PmixRelay::Release() {
  if (!IsFinalizing()) return false;
  released_ = true;
  AnswerWithNothing();
  return true;
}

void PmixRelay::AnswerWithNothing() {
  while (std::optional<Header> header = HeaderOfWholeMessage(unanswered_)) {
    unanswered_.erase(0, sizeof(Header) + ntohl(header->size));
    header->size = 0;
    WriteFully(client_.get(),
               {reinterpret_cast<const char*>(&*header), sizeof(Header)});
  }
}

}  // namespace muster
