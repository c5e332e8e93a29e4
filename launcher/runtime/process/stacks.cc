#include "launcher/runtime/process/stacks.h"

#include <fcntl.h>

#include <algorithm>
#include <csignal>
#include <memory>
#include <utility>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "launcher/base/files.h"
#include "launcher/base/wording.h"
#include "launcher/runtime/process/process_table.h"
#include "launcher/runtime/process/system_calls.h"

namespace muster {
namespace {

using proto::NodeStatus;
using Command = std::vector<std::string>;

constexpr absl::Duration kTimeLimit = absl::Seconds(20);
constexpr size_t kMaxFrames = 40;
constexpr size_t kMaxLineBytes = 200;

// Each takes the pid as its last argument.
std::vector<Command> InstalledTools(const Environment& environment) {
  std::vector<Command> tools = {
      {"py-spy", "dump", "--pid"},
      {"eu-stack", "-1", "--pid"},
      {"gdb", "-batch", "-nx", "-iex", "set debuginfod enabled off", "-iex",
       "set print frame-arguments presence", "-iex", "set print address off",
       "-ex", "backtrace", "-p"}};
  std::erase_if(tools, [&](const Command& tool) {
    return !FindProgram(tool[0], environment);
  });
  return tools;
}

// The stack of a wrapper script says only that it waits.
pid_t SkipWrappers(pid_t pid, const std::vector<ProcessInfo>& processes) {
  const ProcessInfo* wrapped = WrappedBy(pid, processes);
  return wrapped == nullptr ? pid : SkipWrappers(wrapped->id.pid, processes);
}

// The main thread's frames in a tool's output, innermost first, without what
// differs between processes that are at the same place. Empty if there are
// none.
std::string MainThreadFrames(const std::string& tool_output) {
  // py-spy lists every thread; the others are asked for the main one only.
  const size_t main_thread = tool_output.find("\"MainThread\"");
  const bool is_python = absl::StrContains(tool_output, "\nPython v");
  const absl::string_view text =
      absl::string_view(tool_output)
          .substr(is_python && main_thread != std::string::npos ? main_thread
                                                                : 0);

  std::vector<std::string> frames;
  for (const absl::string_view line : absl::StrSplit(text, '\n')) {
    std::vector<absl::string_view> words =
        absl::StrSplit(line, ' ', absl::SkipEmpty());
    if (!absl::StartsWith(line, is_python ? "    " : "#")) {
      if (is_python && !frames.empty()) break;
      continue;
    }
    std::erase_if(words, [](absl::string_view word) {
      return absl::StartsWith(word, "#") || absl::StartsWith(word, "0x");
    });
    frames.push_back(
        words.empty()
            ? "??"
            : Printable(absl::StrJoin(words, " ").substr(0, kMaxLineBytes)));
  }
  frames.resize(std::min(frames.size(), kMaxFrames));
  return absl::StrJoin(frames, "\n");
}

class Collection : public std::enable_shared_from_this<Collection> {
 public:
  Collection(Loop& loop, KeeperClient& keeper, std::vector<Command> tools,
             std::function<void(std::vector<NodeStatus::Stack>)> done)
      : keeper_(keeper),
        tools_(std::move(tools)),
        done_(std::move(done)),
        deadline_(loop, [this] { Finish(); }) {}

  void Begin(std::map<uint32_t, pid_t> pids_by_rank,
             const std::map<uint32_t, std::string>& known) {
    deadline_.Start(kTimeLimit);
    texts_ = known;
    for (const auto& [rank, text] : known) pids_by_rank.erase(rank);
    for (const auto& [rank, pid] : pids_by_rank) {
      texts_[rank] = "no stack: the tool did not answer in time";
      ++waiting_;
    }
    const std::vector<ProcessInfo> processes = Descendants(getpid());
    for (const auto& [rank, pid] : pids_by_rank) {
      Try(0, rank, SkipWrappers(pid, processes));
    }
    if (pids_by_rank.empty()) Finish();
  }

 private:
  void Try(size_t tool, uint32_t rank, pid_t pid) {
    const auto output = std::make_shared<UniqueFd>(MemoryFile("stack"));
    if (tool == tools_.size() || !output->valid()) {
      return Record(rank, tools_.empty()
                              ? "no stack: install py-spy, eu-stack or gdb"
                              : "no stack: no tool could attach");
    }
    proto::KeeperRequest::Spawn spawn;
    for (const std::string& word : tools_[tool]) spawn.add_arguments(word);
    spawn.add_arguments(absl::StrCat(pid));
    spawn.add_unset_variables("DEBUGINFOD_URLS");
    std::vector<UniqueFd> descriptors;
    descriptors.emplace_back(fcntl(output->get(), F_DUPFD_CLOEXEC, 0));
    descriptors.emplace_back(open("/dev/null", O_WRONLY | O_CLOEXEC));
    running_[rank] = keeper_.Spawn(
        std::move(spawn), std::move(descriptors),
        [self = shared_from_this(), output, tool, rank, pid](const auto& exit) {
          self->running_.erase(rank);
          const std::string frames = MainThreadFrames(
              ReadFile(absl::StrCat("/proc/self/fd/", output->get()))
                  .value_or(""));
          if (!frames.empty()) {
            self->Record(rank, frames);
          } else if (self->done_ && !exit.was_stopped()) {
            self->Try(tool + 1, rank, pid);
          } else {
            self->Finish();
          }
        });
  }

  void Record(uint32_t rank, const std::string& text) {
    texts_[rank] = text;
    if (--waiting_ == 0) Finish();
  }

  void Finish() {
    if (!done_) return;
    // A tool that is stuck would keep its worker paused.
    for (const auto& [rank, tool] : running_) keeper_.Stop(tool, SIGKILL);
    std::map<std::string, NodeStatus::Stack> by_text;
    for (const auto& [rank, text] : texts_) by_text[text].add_ranks(rank);
    std::vector<NodeStatus::Stack> stacks;
    for (auto& [text, stack] : by_text) {
      stack.set_text(text);
      stacks.push_back(std::move(stack));
    }
    std::exchange(done_, nullptr)(std::move(stacks));
  }

  KeeperClient& keeper_;
  const std::vector<Command> tools_;
  std::function<void(std::vector<NodeStatus::Stack>)> done_;
  Timer deadline_;
  std::map<uint32_t, std::string> texts_;
  std::map<uint32_t, KeeperClient::ProcessHandle> running_;
  size_t waiting_ = 0;
};

}  // namespace

void CollectStacks(Loop& loop, KeeperClient& keeper,
                   const Environment& environment,
                   const std::map<uint32_t, pid_t>& pids_by_rank,
                   std::map<uint32_t, std::string> known,
                   std::function<void(std::vector<NodeStatus::Stack>)> done) {
  loop.Post([collection = std::make_shared<Collection>(
                 loop, keeper, InstalledTools(environment), std::move(done)),
             pids_by_rank, known = std::move(known)] {
    collection->Begin(pids_by_rank, known);
  });
}

}  // namespace muster
