#include "launcher/runtime/warm/preloader.h"

#include <algorithm>
#include <filesystem>
#include <string_view>

#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"
#include "common/status_macros.h"
#include "launcher/base/files.h"
#include "launcher/base/wording.h"

namespace muster {
namespace {

struct PythonFile {
  std::string_view path;
  std::string_view text;
};

constexpr PythonFile kPythonFiles[] = {
#include "launcher/runtime/warm/python_files.inc"
};

absl::Status WriteHook(const std::filesystem::path& folder) {
  for (const PythonFile& file : kPythonFiles) {
    const std::filesystem::path path = folder / file.path;
    std::error_code ignored;
    std::filesystem::create_directories(path.parent_path(), ignored);
    RETURN_IF_ERROR(WriteFile(path, file.text));
  }
  return absl::OkStatus();
}

}  // namespace

void Preloader::Start(Loop& loop, proto::KeeperRequest::Template start,
                      const std::string& scratch, bool labels_output) {
  // PYTHONPATH cannot hold a colon.
  if (scratch.empty() || scratch.find(':') != std::string::npos) {
    return SayWhyCold(
        "the temporary folder is missing or has a colon in its path. Set "
        "TMPDIR");
  }
  start.set_hook_folder(scratch + "/template");
  absl::Status status = WriteHook(start.hook_folder());
  if (status.ok()) {
    status = OpenRelays(
        loop, labels_output ? absl::StrCat("[", host_, ":preload] ") : "");
  }
  if (!status.ok()) return SayWhyCold(std::string(status.message()));

  std::vector<UniqueFd> descriptors;
  descriptors.reserve(relays_.size());
  for (const auto& relay : relays_) {
    descriptors.push_back(relay->TakeWorkersEnd());
  }
  ready_ = false;
  keeper_.StartTemplate(std::move(start), std::move(descriptors),
                        [this](const auto& news) { OnNews(news); });
}

absl::Status Preloader::OpenRelays(Loop& loop, const std::string& prefix) {
  for (Console* console : {&outputs_.out(), &outputs_.err()}) {
    ASSIGN_OR_RETURN(auto relay,
                     Relay::Open(loop, {.console = console, .prefix = prefix},
                                 outputs_.files()));
    relays_.push_back(std::move(relay));
  }
  return absl::OkStatus();
}

void Preloader::ForkWorkers() {
  if (hung_ && importing_pid_ != 0) keeper_.GiveUpTemplate("the import hung");
  keeper_.ForkWorkers();
}

absl::Time Preloader::last_output() const {
  absl::Time last = absl::InfinitePast();
  for (const auto& relay : relays_) {
    const bool held_back = relay->paused() && importing_pid_ != 0;
    last = std::max(last,
                    held_back ? MonotonicNow() : relay->tail().last_output());
  }
  return last;
}

void Preloader::Finish() {
  for (const auto& relay : relays_) relay->Finish();
}

void Preloader::OnNews(const proto::KeeperEvent::TemplateNews& news) {
  importing_pid_ = news.importing_pid();
  // What the import printed comes before what we and the workers say.
  if (importing_pid_ == 0) Finish();
  if (importing_pid_ == 0 && !std::exchange(ready_, true)) on_ready_();
  if (!news.remark().empty()) outputs_.Say(Printable(news.remark()));
  if (!news.why_cold().empty()) SayWhyCold(news.why_cold());
}

void Preloader::SayWhyCold(const std::string& why) {
  outputs_.Say(Printable(
      absl::StrCat("warning: workers on ", host_,
                   " start cold: ", absl::StripSuffix(why, "."), ".")));
}

}  // namespace muster
