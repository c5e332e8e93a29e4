#include "launcher/commands/pipeline/yaml_tree.h"

#include <yaml-cpp/eventhandler.h>
#include <yaml-cpp/exceptions.h>
#include <yaml-cpp/parser.h>

#include <algorithm>
#include <bit>
#include <cstdint>
#include <map>
#include <optional>
#include <sstream>
#include <utility>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "common/unicode.h"

namespace muster::pipeline {
namespace {

using Lines = std::vector<absl::string_view>;

constexpr char kTabs[] =
    "this line is indented with a tab, which YAML forbids. Use spaces.";

constexpr char kFalseSpace[] =
    "this line has a no-break or zero-width space, which YAML takes for a "
    "letter. Type a plain one, or put the text in quotes.";

// Only an exception stops yaml-cpp's parser.
struct Refusal {
  int line = 0;
  std::string message;
};

std::optional<std::string> FromUtf16(absl::string_view bytes,
                                     std::endian order) {
  if (bytes.size() % 2 != 0) return std::nullopt;
  std::u16string units(bytes.size() / 2, u'\0');
  bytes.copy(reinterpret_cast<char*>(units.data()), bytes.size());
  if (order != std::endian::native) {
    for (char16_t& unit : units) unit = std::rotl<uint16_t>(unit, 8);
  }
  return Utf16ToUtf8(units);
}

// Takes UTF-8 or UTF-16. The result has no byte-order mark, no NUL and only
// plain newlines. Bytes that are not UTF-8 stay, since comments may have them.
absl::StatusOr<std::string> PlainText(absl::string_view bytes) {
  std::optional<std::string> decoded(bytes);
  const absl::string_view start = bytes.substr(0, 2);
  if (start == "\xfe\xff" || start.find('\0') == 0) {
    decoded = FromUtf16(bytes, std::endian::big);
  } else if (start == "\xff\xfe" || start.find('\0') == 1) {
    decoded = FromUtf16(bytes, std::endian::little);
  }
  if (!decoded || absl::StrContains(*decoded, '\0')) {
    return absl::InvalidArgumentError(
        "this is not text in UTF-8 or UTF-16. Save it as UTF-8.");
  }
  return absl::StrReplaceAll(absl::StripPrefix(*decoded, "\xef\xbb\xbf"),
                             {{"\r\n", "\n"}, {"\r", "\n"}});
}

bool IsIndentedWithTab(absl::string_view line) {
  return line.find('\t') < line.find_first_not_of(" \t");
}

// Text that was copied from a web page often has these.
bool HasFalseSpace(absl::string_view text) {
  return absl::StrContains(text, "\u00a0") ||
         absl::StrContains(text, "\u202f") || absl::StrContains(text, "\u200b");
}

// Builds the tree from the parser's events, since yaml-cpp's own tree keeps
// repeated keys, shares what aliases name, and has no limits.
class TreeBuilder : public YAML::EventHandler {
 public:
  explicit TreeBuilder(const Lines& lines) : lines_(lines) {}

  YamlNode TakeRoot() { return std::move(root_); }

  void OnDocumentStart(const YAML::Mark& mark) override {
    // At a stray comma, the parser begins empty documents for ever.
    if (std::exchange(document_at_, mark.pos) == mark.pos) {
      throw Refusal{mark.line + 1, "this is not YAML: a stray character."};
    }
    anchors_.clear();
  }
  void OnDocumentEnd() override {}

  void OnNull(const YAML::Mark& mark, YAML::anchor_t anchor) override {
    Add({.line = mark.line + 1}, anchor);
  }

  void OnAlias(const YAML::Mark& mark, YAML::anchor_t anchor) override {
    const auto found = anchors_.find(anchor);
    if (found == anchors_.end()) {
      throw Refusal{mark.line + 1, "this alias is inside what it names."};
    }
    Charge(found->second, open_.size(), mark.line + 1);
    YamlNode copy = found->second;
    copy.line = mark.line + 1;
    Add(std::move(copy), YAML::NullAnchor);
  }

  void OnScalar(const YAML::Mark& mark, const std::string& tag,
                YAML::anchor_t anchor, const std::string& value) override {
    YamlNode node = Begin(YamlNode::kText, mark, tag, value);
    if (tag == "?" && HasFalseSpace(value))
      throw Refusal{node.line, kFalseSpace};
    if (!IsUtf8(value) || absl::StrContains(value, '\0')) {
      throw Refusal{node.line,
                    "a value is not UTF-8, or has a NUL. Save the file as "
                    "UTF-8, and in double quotes write \\\\ for a backslash."};
    }
    Add(std::move(node), anchor);
  }

  void OnSequenceStart(const YAML::Mark& mark, const std::string& tag,
                       YAML::anchor_t anchor,
                       YAML::EmitterStyle::value style) override {
    open_.push_back({Begin(YamlNode::kList, mark, tag, ""), anchor, style});
  }
  void OnMapStart(const YAML::Mark& mark, const std::string& tag,
                  YAML::anchor_t anchor,
                  YAML::EmitterStyle::value style) override {
    open_.push_back({Begin(YamlNode::kMap, mark, tag, ""), anchor, style});
  }
  void OnSequenceEnd() override { Close(); }
  void OnMapEnd() override { Close(); }

 private:
  struct Open {
    YamlNode node;
    YAML::anchor_t anchor;
    YAML::EmitterStyle::value style;
    std::optional<YamlNode> key;  // whose value comes next
    std::map<std::string, int> key_lines;
    std::vector<YamlNode> merged;
  };

  YamlNode Begin(YamlNode::Kind kind, const YAML::Mark& mark,
                 const std::string& tag, const std::string& text) {
    YamlNode node{.kind = kind, .line = mark.line + 1, .text = text};
    // yaml-cpp lets some tabs pass, and misreads the structure.
    if (!open_.empty() && open_.back().style == YAML::EmitterStyle::Block &&
        IsIndentedWithTab(
            lines_[std::min<size_t>(mark.line, lines_.size() - 1)])) {
      throw Refusal{node.line, kTabs};
    }
    if (tag.size() > 1 && tag != "tag:yaml.org,2002:str" &&
        tag != "tag:yaml.org,2002:int" && tag != "tag:yaml.org,2002:float") {
      throw Refusal{node.line,
                    absl::StrCat("muster does not know the tag ", tag,
                                 ". If that is text, put it in quotes.")};
    }
    Charge(node, open_.size(), node.line);
    return node;
  }

  void Charge(const YamlNode& node, size_t depth, int line) {
    text_bytes_ += node.key.size() + node.text.size();
    if (++values_ > kMaxYamlValues || text_bytes_ > kMaxYamlTextBytes) {
      throw Refusal{
          line, absl::StrFormat("with its aliases expanded, the file has more "
                                "than %d values or %d MiB of text.",
                                kMaxYamlValues, kMaxYamlTextBytes >> 20)};
    }
    if (depth > kMaxYamlDepth) {
      throw Refusal{line, absl::StrCat("values are nested more than ",
                                       kMaxYamlDepth, " deep.")};
    }
    for (const YamlNode& item : node.items) Charge(item, depth + 1, line);
  }

  void Close() {
    Open open = std::move(open_.back());
    open_.pop_back();
    for (YamlNode& map : open.merged) {
      if (map.kind != YamlNode::kMap) {
        throw Refusal{map.line, "<< takes a map, or a list of maps."};
      }
      for (YamlNode& item : map.items) {
        if (!open.key_lines.emplace(item.key, item.key_line).second) continue;
        open.node.items.push_back(std::move(item));
      }
    }
    Add(std::move(open.node), open.anchor);
  }

  void Add(YamlNode node, YAML::anchor_t anchor) {
    if (anchor != YAML::NullAnchor) anchors_[anchor] = node;
    if (open_.empty()) return SetRoot(std::move(node));
    Open& parent = open_.back();
    if (parent.node.kind == YamlNode::kList) {
      return parent.node.items.push_back(std::move(node));
    }
    if (!parent.key) return SetKey(parent, std::move(node));
    node.key = parent.key->text;
    node.key_line = parent.key->line;
    parent.key.reset();
    // yaml-cpp gives an empty value the position of whatever follows it.
    if (node.kind == YamlNode::kNull) node.line = node.key_line;
    if (node.key != "<<") {
      parent.node.items.push_back(std::move(node));
    } else if (node.kind == YamlNode::kList) {
      parent.merged = std::move(node.items);
    } else {
      parent.merged.push_back(std::move(node));
    }
  }

  static void SetKey(Open& map, YamlNode key) {
    if (key.kind != YamlNode::kText) {
      throw Refusal{key.line, "a key must be text. Put it in quotes."};
    }
    const auto [first, is_new] = map.key_lines.emplace(key.text, key.line);
    if (!is_new) {
      throw Refusal{key.line,
                    absl::StrFormat("'%s' is repeated; it is on line %d too. "
                                    "Rename or remove one.",
                                    key.text, first->second)};
    }
    map.key = std::move(key);
  }

  void SetRoot(YamlNode node) {
    if (node.kind == YamlNode::kNull) return;
    if (root_.kind != YamlNode::kNull) {
      throw Refusal{node.line,
                    "a second document begins here, but the file may have only "
                    "one. Check the indentation, or remove the ---."};
    }
    root_ = std::move(node);
  }

  const Lines& lines_;
  YamlNode root_{.line = 1};
  std::vector<Open> open_;
  std::map<YAML::anchor_t, YamlNode> anchors_;
  int document_at_ = -1;
  size_t values_ = 0;
  size_t text_bytes_ = 0;
};

absl::Status Explain(const YAML::Exception& error, const Lines& lines) {
  const int index = std::clamp<int>(error.mark.line, 0, lines.size() - 1);
  if (IsIndentedWithTab(lines[index])) return ErrorAtLine(index + 1, kTabs);
  // A no-break space joins its line to the next, where the parser then fails.
  for (int at = index; at >= std::max(index - 1, 0); --at) {
    if (HasFalseSpace(lines[at].substr(0, lines[at].find_first_of("#\"'")))) {
      return ErrorAtLine(at + 1, kFalseSpace);
    }
  }
  const char* advice = "";
  if (absl::StartsWith(lines[index], "```")) {
    advice = " Remove Markdown's ``` lines.";
  } else if (error.msg == YAML::ErrorMsg::EOF_IN_SCALAR) {
    advice = " A quote, here or above, is never closed.";
  } else if (absl::StrContains(lines[index], "${")) {
    advice = " Within brackets, \"${name}\" needs its quotes.";
  }
  return ErrorAtLine(
      index + 1, absl::StrCat("this is not YAML: ", error.msg, ".", advice));
}

}  // namespace

absl::Status ErrorAtLine(int line, const std::string& message) {
  return absl::InvalidArgumentError(absl::StrCat(line, ": ", message));
}

absl::StatusOr<YamlNode> ParseYaml(absl::string_view bytes) {
  if (bytes.size() > kMaxYamlBytes) {
    return ErrorAtLine(1, absl::StrCat("the file is larger than ",
                                       kMaxYamlBytes >> 10, " KiB."));
  }
  absl::StatusOr<std::string> text = PlainText(bytes);
  if (!text.ok()) return ErrorAtLine(1, std::string(text.status().message()));
  if (text->ends_with('\n')) text->pop_back();
  const Lines lines = absl::StrSplit(*text, '\n');
  // yaml-cpp trips over a tab on a line that has no content.
  for (const absl::string_view line : lines) {
    const size_t indent = std::min(line.find_first_not_of(" \t"), line.size());
    if (absl::StartsWith(line, "\t") &&
        (indent == line.size() || line[indent] == '#')) {
      std::fill_n(text->begin() + (line.data() - text->data()), indent, ' ');
    }
  }
  // The byte-order mark keeps yaml-cpp from guessing an encoding. Without the
  // comment, it accepts a quote that is never closed, with the rest of the file
  // inside.
  std::istringstream stream(absl::StrCat("\xef\xbb\xbf", *text, "\n#"));
  TreeBuilder builder(lines);
  try {
    YAML::Parser parser(stream);
    while (parser.HandleNextDocument(builder)) continue;
  } catch (const Refusal& refusal) {
    return ErrorAtLine(refusal.line, refusal.message);
  } catch (const YAML::Exception& error) {
    return Explain(error, lines);
  }
  return builder.TakeRoot();
}

}  // namespace muster::pipeline
