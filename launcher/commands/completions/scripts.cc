// The completion scripts for bash and zsh.
#include "absl/strings/str_cat.h"
#include "launcher/commands/completions/completions.h"

namespace muster::remote_control {
namespace {

constexpr char kBash[] =
    R"script(# Completion for muster. Load it with: source <(muster completions bash)
_muster() {
  local line=${COMP_LINE:0:COMP_POINT} words kind word rest
  # COMP_WORDS is also split at = and at :.
  # shellcheck disable=SC2162
  read -a words <<<"$line"
  [[ $line != *[^\\][[:space:]] ]] || words+=("")
  # Readline replaces only $2, which may be the end of the last word.
  local typed=${words[-1]#--*=}
  local kept=${typed%"$2"}
  COMPREPLY=()
  {
    read -r kind
    while IFS=$'\t' read -r word rest; do
      printf -v word %q "${word#"$kept"}"
      COMPREPLY+=("$word")
    done
  } < <("${words[0]/#\~/$HOME}" completions --complete "${words[@]:1}" 2>/dev/null)
  case $kind in
    files) compopt -o default ;;
    folders) compopt -o dirnames ;;
  esac
}
complete -F _muster muster
)script";

constexpr char kZsh[] = R"script(#compdef muster
# Load it after compinit with: source <(muster completions zsh)
_muster() {
  local program=${(Q)words[1]} line word
  local -a lines choices
  lines=("${(@f)$(${program/#\~/$HOME} completions --complete \
    "${(@Q)words[2,CURRENT-1]}" "${(Q)PREFIX}" 2>/dev/null)}")
  compset -P 1 '--*='
  case $lines[1] in
    files) _files ;;
    folders) _files -/ ;;
    *)
      for line in "${(@)lines[2,-1]}"; do
        word=${${line%%$'\t'*}//:/\\:}
        line=${line#*$'\t'}
        choices+=("$word${line:+:$line}")
      done
      _describe muster choices
      ;;
  esac
}
if [[ $funcstack[1] == _muster ]]; then
  _muster "$@"
else
  compdef _muster muster
fi
)script";

}  // namespace

absl::StatusOr<std::string> CompletionScript(const std::string& shell) {
  if (shell == "bash") return kBash;
  if (shell == "zsh") return kZsh;
  return absl::InvalidArgumentError(absl::StrCat(
      "there are completions for bash and zsh, but not for '", shell, "'."));
}

}  // namespace muster::remote_control
