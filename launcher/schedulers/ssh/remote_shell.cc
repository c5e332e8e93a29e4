#include "launcher/schedulers/ssh/remote_shell.h"

#include <sys/stat.h>

#include <algorithm>
#include <filesystem>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_replace.h"

namespace muster {
namespace {

namespace fs = std::filesystem;

constexpr int kAliveChecks = 4;

// In braces, so that sh has read all of it before anything else is sent. Hosts
// may share a home folder, so a copy appears whole and is never replaced. Files
// are no more open than either end's umask allows.
constexpr char kScript[] = R"script({
umask "$(printf %o $((0$(umask) | @UMASK@)))"
folder=@FOLDER@
if ! cd "$folder" 2>/dev/null; then
  printf 'the working folder %s is not there\n' "$folder" >&2
  exit 1
fi
serve() {
  echo "@MARK@@DONE@"
  exec "$1" @SUBCOMMAND@ @SERVE@
}
copy=${XDG_CACHE_HOME:-$HOME/.cache}/muster/copies/@BUILD@
for muster in @PROGRAM@ muster "$copy/bin/muster"; do
  "$muster" @SUBCOMMAND@ @PROBE@@BUILD@ </dev/null >/dev/null 2>&1 &&
    serve "$muster"
done
fetch() {
  mkdir -p "$copy/${1%/*}" && part=$(mktemp "$copy/$1.XXXXXX") || exit
  echo "@MARK@$1"
  head -c "$2" >"$part" && [ "$(wc -c <"$part")" -eq "$2" ] &&
    chmod +rx "$part" && mv -n "$part" "$copy/$1"
  rm -f "$part"
  [ -e "$copy/$1" ] || exit
}
@FETCHES@
serve "$copy/bin/muster"
}
)script";

std::string Quoted(const std::string& word) {
  return absl::StrCat("'", absl::StrReplaceAll(word, {{"'", R"('\'')"}}), "'");
}

mode_t OwnUmask() {
  const mode_t mask = umask(S_IRWXG | S_IRWXO);
  umask(mask);
  return mask;
}

// As the user's shell calls it, since a link may lead elsewhere on other hosts.
std::string WorkingFolder(const Environment& environment) {
  std::error_code error;
  const fs::path called = Lookup(environment, "PWD").value_or("");
  return called.is_absolute() && fs::equivalent(called, ".", error)
             ? called
             : fs::current_path(error);
}

std::string RemoteShell(const Environment& environment) {
  return Lookup(environment, "MUSTER_SSH").value_or("ssh");
}

}  // namespace

bool UsesOpenSsh(const Environment& environment) {
  const std::string shell = RemoteShell(environment);
  return fs::path(shell.substr(0, shell.find(' '))).filename() == "ssh";
}

std::vector<std::string> SshSettingsCommand(const std::string& login,
                                            const Environment& environment) {
  return {"/bin/sh", "-c", "exec " + RemoteShell(environment) + " \"$@\"",
          "sh",      "-G", login};
}

std::vector<std::string> SshCommand(const std::string& login,
                                    absl::Duration silence_limit,
                                    const Environment& environment) {
  std::vector<std::string> words = {
      "/bin/sh", "-c",
      "read -r _ && exec " + RemoteShell(environment) + " \"$@\"", "sh"};
  if (UsesOpenSsh(environment)) {
    const int64_t interval = std::max<int64_t>(
        absl::ToInt64Seconds(silence_limit / kAliveChecks), 1);
    words.insert(words.end(),
                 {"-T", "-oBatchMode=yes", "-oConnectTimeout=30",
                  absl::StrCat("-oServerAliveInterval=", interval),
                  absl::StrCat("-oServerAliveCountMax=", kAliveChecks)});
  }
  words.insert(words.end(), {login, "sh"});
  return words;
}

std::string NodeScript(const std::string& program,
                       const std::string& subcommand,
                       const std::vector<InstalledFile>& files,
                       const Environment& environment) {
  std::string fetches;
  for (const InstalledFile& file : files) {
    absl::StrAppendFormat(&fetches, "fetch %s %d\n", file.path, file.size);
  }
  return absl::StrReplaceAll(kScript,
                             {{"@FOLDER@", Quoted(WorkingFolder(environment))},
                              {"@UMASK@", absl::StrCat(OwnUmask())},
                              {"@PROGRAM@", Quoted(program)},
                              {"@SUBCOMMAND@", subcommand},
                              {"@BUILD@", BuildName()},
                              {"@PROBE@", kIsBuildFlag},
                              {"@SERVE@", kForFrontEndFlag},
                              {"@MARK@", kScriptMark},
                              {"@DONE@", kScriptIsDone},
                              {"@FETCHES@", fetches}});
}

}  // namespace muster
