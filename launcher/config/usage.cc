#include "launcher/config/usage.h"

#include <algorithm>
#include <cstdint>
#include <utility>

#include "absl/strings/str_cat.h"
#include "launcher/observe/status/screen.h"

namespace muster::remote_control {
namespace {

constexpr size_t kHelpColumn = 26;
constexpr size_t kWidth = 79;

constexpr Flag kHelp = {
    .name = "help", .help = "show this text", .letter = 'h'};
constexpr Flag kJson = {"json", "", "print JSON, one object a line"};
constexpr Flag kRank = {"rank", "RANKS", "only these ranks, as 3 or 0,8-15"};
constexpr Flag kAnswerTime = {"timeout", "TIME",
                              "the longest wait for an answer (default 5s)"};
constexpr Flag kResultTime = {
    "timeout", "TIME",
    "the longest wait for an answer (default 5s), and for the result (10m)"};
constexpr Flag kNoWait = {"no-wait", "",
                          "return as soon as the master has agreed"};

constexpr char kExitStatuses[] = R"(
Exit status:
  0    done                           69   no such job, or out of reach
  1    the job refused, or ended      74   the output could not be written
  2    bad usage, or a wrong secret   124  somebody did not answer in time
)";

std::vector<Flag> ForJob(std::vector<Flag> flags) {
  flags.insert(
      flags.end(),
      {{"job", "ID", "the job with this id, or the start of it"},
       {"pid", "PID", "the job of this muster process"},
       {"endpoint", "HOST[:PORT]",
        "the job's master, if not on this machine (default port: 29400, or "
        "else 29500)"},
       {"token-file", "FILE",
        "the job's secret, for --endpoint (default: $MUSTER_TOKEN, or else "
        "your own)"},
       {"insecure", "", "for the --endpoint of a job that has no secret"},
       kHelp});
  return flags;
}

std::vector<Usage> MakeUsages() {
  return {
      {.name = "status",
       .description = R"(
Shows a running job: its nodes, its ranks, and why earlier generations ended.
Ranks that are alike share a row where the screen is too small for all. With
several jobs, or a standing master, it lists the jobs.
)",
       .examples = R"(
  muster status --watch
  muster status --endpoint head --job job7 --json
)",
       .flags =
           ForJob({{.name = "watch",
                    .help = "show it again and again, until the job ends",
                    .letter = 'w'},
                   {"interval", "TIME", "the pause of --watch (default 2s)"},
                   {.name = "all",
                    .help = "a row for each rank and node, and whole verdicts",
                    .letter = 'a'},
                   kRank,
                   kJson,
                   kAnswerTime})},
      {.name = "logs",
       .description = R"(
Shows the output of a job's workers, from any node. Nodes keep the last 64 KiB
of each stream, or all of it if the job has --log-dir and --tee or --redirects.
)",
       .examples = R"(
  muster logs --rank 0 --tail 20 -f
  muster logs --stream stderr | grep -i error
)",
       .flags =
           ForJob({{.name = "follow",
                    .help = "go on showing output, until the job ends",
                    .letter = 'f'},
                   kRank,
                   {.name = "tail",
                    .value = "N",
                    .help = "begin with the last N lines of each stream",
                    .letter = 'n'},
                   {"stream", "stdout|stderr", "only this stream"},
                   {"no-label", "", "put no host and rank before the lines"},
                   kJson,
                   kAnswerTime})},
      {.name = "stacks",
       .description = R"(
Shows where each rank is, with equal stacks grouped and the rarest first. The
job goes on. Nodes use py-spy, eu-stack or gdb, whichever they have.
)",
       .examples = R"(
  muster stacks
  muster stacks --rank 11
)",
       .flags = ForJob(
           {kRank,
            kJson,
            {"timeout", "TIME",
             "the longest wait for an answer (default 5s), and for the stacks "
             "(25s)"}})},
      {.name = "signal",
       .operands = "SIGNAL",
       .min_operands = 1,
       .max_operands = 1,
       .description = R"(
Sends a signal, by name or number, to a job's workers on all nodes. A worker
that dies of it has failed, as it would of any other cause.
)",
       .examples = R"(
  muster signal USR1
  muster signal --rank 0 SIGUSR2
)",
       .flags = ForJob({kRank, kAnswerTime})},
      {.name = "restart",
       .description = R"(
Stops a job's workers with SIGTERM and their grace, and starts them anew. This
does not count against --max-restarts.
)",
       .examples = R"(
  muster restart
  muster restart --endpoint head --job job7
)",
       .flags = ForJob({kNoWait, kResultTime})},
      {.name = "drain",
       .operands = "NODE...",
       .min_operands = 1,
       .max_operands = SIZE_MAX,
       .description = R"(
Takes nodes out of a job. All workers get SIGTERM and their grace, and the job
goes on without those nodes. This does not count against --max-restarts.
NODE is a host, a list such as gpu[3-5], or HOST:PID for one of a host's nodes.
)",
       .examples = R"(
  muster drain gpu17
  muster drain --force 'gpu[16-17]'
)",
       .flags = ForJob(
           {{"force", "", "even if the job must then wait for other nodes"},
            kNoWait,
            kResultTime})},
      {.name = "stop",
       .description = R"(
Ends a job on all nodes. Its workers get SIGTERM and their grace, and its nodes
exit with status 143.
)",
       .examples = R"(
  muster stop
  muster stop --kill --job job7
)",
       .flags = ForJob(
           {{"kill", "", "give the workers no grace"}, kNoWait, kResultTime})},
      {.name = "completions",
       .operands = "bash|zsh",
       .min_operands = 1,
       .max_operands = 1,
       .description = R"(
Prints a script that completes muster's commands, flags, jobs and nodes.
)",
       .examples = R"(
  source <(muster completions bash)    # in ~/.bashrc
  source <(muster completions zsh)     # in ~/.zshrc, after compinit
)",
       .flags = {kHelp}},
  };
}

std::string HelpOf(const Flag& flag) {
  std::string left = "  ";
  if (flag.letter != '\0') left += {'-', flag.letter, ',', ' '};
  absl::StrAppend(&left, "--", std::string(flag.name), " ",
                  std::string(flag.value));
  std::string text;
  for (const std::string& line :
       Wrap(std::string(flag.help), kWidth - kHelpColumn, SIZE_MAX)) {
    left.resize(std::max(left.size() + 1, kHelpColumn), ' ');
    absl::StrAppend(&text, std::exchange(left, ""), line, "\n");
  }
  return text;
}

}  // namespace

const Usage* FindUsage(const std::string& command) {
  static const auto& usages = *new std::vector<Usage>(MakeUsages());
  const auto usage = std::ranges::find(usages, command, &Usage::name);
  return usage == usages.end() ? nullptr : &*usage;
}

std::string HelpOf(const Usage& usage) {
  const bool has_job = std::ranges::count(usage.flags, "job", &Flag::name) > 0;
  std::string text = absl::StrCat(
      "Usage: muster ", usage.name, has_job ? " [flags]" : "",
      usage.operands.empty() ? "" : " ", usage.operands, "\n",
      usage.description,
      has_job ? "\nUnless told otherwise, it finds your own job on this "
                "machine.\n"
              : "",
      "\nExamples:", usage.examples, "\nFlags:\n");
  for (const Flag& flag : usage.flags) text += HelpOf(flag);
  return has_job ? text + kExitStatuses : text;
}

}  // namespace muster::remote_control
