// In .muster/ranks/:
//   ask-LOOP-RANK-NONCE            a rank waits to start
//   answer-NONCE-RUN-STEP-SIZE     rank 0 has renamed it
//   RUN/here-RANK                  the rank has read the answer
//   RUN/next-STEP                  all take a snapshot there
//   RUN/hold-RANK-STEP             as LoopStatus.holds_at
#include "worker/steps/folder_peers.h"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cstdio>
#include <filesystem>
#include <set>
#include <system_error>
#include <utility>

#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "common/snapshot/checkpoints.h"
#include "common/snapshot/part_file.h"
#include "common/status_macros.h"
#include "common/unique_fd.h"

namespace muster::worker {
namespace {

namespace fs = std::filesystem;

std::atomic<uint64_t> loops = 0;

absl::Status Touch(const std::string& path) {
  const UniqueFd file(open(path.c_str(), O_WRONLY | O_CREAT | O_CLOEXEC, 0666));
  return file.valid() ? absl::OkStatus() : FileError("write", path);
}

// The numbers in a name such as "hold-3-120". Empty if it is another name.
std::vector<uint64_t> Numbers(const std::string& name, const char* word,
                              size_t count) {
  const std::vector<std::string> fields = absl::StrSplit(name, '-');
  if (fields.size() != count + 1 || fields[0] != word) return {};
  std::vector<uint64_t> numbers(count);
  for (size_t i = 0; i < count; ++i) {
    if (!absl::SimpleAtoi(fields[i + 1], &numbers[i])) return {};
  }
  return numbers;
}

void RemoveAll(const std::string& path) {
  std::error_code ignored;
  fs::remove_all(path, ignored);
}

}  // namespace

FolderPeers::FolderPeers(const std::string& folder, uint32_t rank,
                         uint32_t world_size)
    : folder_(folder + kOwnSubfolder + "/ranks/"),
      rank_(rank),
      world_size_(world_size),
      loop_(++loops),
      nonce_(RandomBits()) {
  std::error_code shows_later;
  fs::create_directories(folder_, shows_later);
  if (rank != 0) return;
  for (const std::string& name : NamesIn(folder_)) {
    if (!name.starts_with("ask-")) RemoveAll(folder_ + name);
  }
}

FolderPeers::~FolderPeers() {
  // Other ranks may have yet to read where to stop. The next start tidies up.
  if (rank_ == 0 && run_ != 0 && !Look().stopping) RemoveAll(RunFolder());
}

absl::StatusOr<std::vector<uint32_t>> FolderPeers::Admit(
    const Welcome& welcome) {
  run_ = welcome.run;
  std::error_code error;
  fs::create_directories(RunFolder(), error);
  errno = error.value();
  if (error) return FileError("write", RunFolder());
  for (const std::string& name : NamesIn(folder_)) {
    const std::vector<uint64_t> ask = Numbers(name, "ask", 3);
    if (ask.empty() || ask[0] != loop_) continue;
    const std::string answer =
        absl::StrCat(folder_, "answer-", ask[2], "-", run_, "-", welcome.step,
                     "-", welcome.saved_world_size);
    if (std::rename((folder_ + name).c_str(), answer.c_str()) != 0)
      return FileError("write", answer);
  }
  const std::vector<std::string> list = NamesIn(RunFolder());
  const std::set<std::string> names(list.begin(), list.end());
  const auto here = [](uint32_t rank) { return absl::StrCat("here-", rank); };
  std::vector<uint32_t> missing;
  for (uint32_t rank = 1; rank < world_size_; ++rank) {
    if (!names.contains(here(rank))) missing.push_back(rank);
  }
  // Every rank lists this folder all the time.
  for (uint32_t rank = 1; missing.empty() && rank < world_size_; ++rank)
    unlink((RunFolder() + here(rank)).c_str());
  return missing;
}

absl::StatusOr<std::optional<FolderPeers::Welcome>> FolderPeers::Join() {
  if (!std::exchange(asked_, true)) {
    RETURN_IF_ERROR(
        Touch(absl::StrCat(folder_, "ask-", loop_, "-", rank_, "-", nonce_)));
  }
  for (const std::string& name : NamesIn(folder_)) {
    const std::vector<uint64_t> answer = Numbers(name, "answer", 4);
    if (answer.empty() || answer[0] != nonce_) continue;
    run_ = answer[1];
    unlink((folder_ + name).c_str());
    RETURN_IF_ERROR(Touch(absl::StrCat(RunFolder(), "here-", rank_)));
    return Welcome{run_, answer[2], answer[3]};
  }
  return std::nullopt;
}

absl::Status FolderPeers::Announce(uint64_t next_step) {
  unlink(announced_.c_str());
  announced_ = absl::StrCat(RunFolder(), "next-", next_step);
  return Touch(announced_);
}

absl::Status FolderPeers::Hold(uint64_t step) {
  return Touch(absl::StrCat(RunFolder(), "hold-", rank_, "-", step));
}

FolderPeers::News FolderPeers::Look() const {
  News news;
  uint32_t holding = 0;
  uint64_t furthest = 0;
  for (const std::string& name : NamesIn(RunFolder())) {
    if (const auto next = Numbers(name, "next", 1); !next.empty()) {
      news.next_step = std::max(news.next_step, next[0]);
    } else if (const auto hold = Numbers(name, "hold", 2); !hold.empty()) {
      ++holding;
      furthest = std::max(furthest, hold[1]);
    }
  }
  news.stopping = holding > 0;
  if (holding == world_size_) news.stop_step = furthest;
  return news;
}

std::string FolderPeers::RunFolder() const {
  return absl::StrCat(folder_, run_, "/");
}

}  // namespace muster::worker
