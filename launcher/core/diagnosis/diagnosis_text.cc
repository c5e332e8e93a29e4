#include "launcher/core/diagnosis/diagnosis_text.h"

#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "launcher/base/wording.h"
#include "launcher/core/rank_list.h"

namespace muster {
namespace {

using proto::Diagnosis;

const char* Verb(const proto::RankList& ranks, const char* for_one,
                 const char* for_several) {
  const bool one = ranks.bounds_size() == 2 &&
                   ranks.bounds(0) == ranks.bounds(1) && ranks.omitted() == 0;
  return one ? for_one : for_several;
}

std::string Who(const proto::RankSet& set) {
  return absl::StrCat(RanksText(set.ranks()), " on ", HostsText(set));
}

std::string Operation(const Diagnosis::Side& side) {
  return absl::StrReplaceAll(side.operation(), {{"_", "-"}});
}

std::string Among(const Diagnosis::Side& side) {
  return side.group().empty() ? "" : " of " + side.group();
}

// "all-reduce 812 of ranks 2-3", "a receive"
std::string CallText(const Diagnosis::Side& side) {
  if (side.number() == 0) return "a " + Operation(side);
  return absl::StrCat(Operation(side), " ", side.number(), Among(side));
}

std::string Time(int64_t microseconds) {
  const absl::Duration time = absl::Microseconds(microseconds);
  return time < absl::Minutes(10)
             ? absl::StrCat(absl::ToInt64Seconds(time), " s")
             : Brief(time);
}

// "ranks 0-1,3 have waited 60 s in all-reduce 812"
std::string WaitText(const Diagnosis& diagnosis, const std::string& who) {
  const Diagnosis::Side& side = diagnosis.sides(0);
  const proto::RankList& ranks = side.ranks().ranks();
  if (absl::Microseconds(diagnosis.waited_us()) < absl::Seconds(1))
    return absl::StrCat(who, " waited in ", CallText(side));
  return absl::StrFormat("%s %s waited %s in %s", who,
                         Verb(ranks, "has", "have"),
                         Time(diagnosis.waited_us()), CallText(side));
}

std::string OthersText(const Diagnosis& diagnosis) {
  const proto::RankList& others = diagnosis.also_waiting();
  if (others.bounds().empty()) return "";
  return absl::StrCat("; ", RanksText(others), Verb(others, " waits", " wait"),
                      " in other calls");
}

std::string LinkText(const Diagnosis::Link& link) {
  return link.other_host().empty()
             ? absl::StrFormat("most links of %s are bad: %s", link.host(),
                               link.problem())
             : absl::StrFormat("the link between %s and %s is bad: %s",
                               link.host(), link.other_host(), link.problem());
}

}  // namespace

std::string DiagnosisText(const Diagnosis& diagnosis) {
  std::vector<std::string> parts;
  if (diagnosis.kind() == Diagnosis::BAD_LINK) {
    for (const auto& link : diagnosis.links()) parts.push_back(LinkText(link));
    return absl::StrJoin(parts, "; ");
  }
  if (diagnosis.sides().empty()) return "";
  const Diagnosis::Side& first = diagnosis.sides(0);
  switch (diagnosis.kind()) {
    case Diagnosis::ABSENT:
      return absl::StrCat(
          WaitText(diagnosis, RanksText(first.ranks().ranks())), " for ",
          Who(diagnosis.culprits()),
          diagnosis.culprits_exited() ? ", which exited without that call" : "",
          OthersText(diagnosis));
    case Diagnosis::UNFINISHED:
      return absl::StrCat(WaitText(diagnosis, Who(first.ranks())),
                          ", though no rank is missing from it",
                          OthersText(diagnosis));
    case Diagnosis::MISMATCH:
      for (const Diagnosis::Side& side : diagnosis.sides()) {
        parts.push_back(absl::StrCat(
            Who(side.ranks()), Verb(side.ranks().ranks(), " calls ", " call "),
            Operation(side), side.argument().empty() ? "" : " with ",
            side.argument()));
      }
      return absl::StrCat("in collective ", first.number(), Among(first), ", ",
                          absl::StrJoin(parts, ", but "));
    default:
      for (const Diagnosis::Side& side : diagnosis.sides())
        parts.push_back(
            absl::StrCat(Who(side.ranks()), " in ", CallText(side)));
      return "ranks wait for each other: " + absl::StrJoin(parts, "; ");
  }
}

std::string SlowText(const proto::SlowRanks& slow) {
  return absl::StrFormat(
      "%s %s slow: the others wait for %d%% of each step", Who(slow.ranks()),
      Verb(slow.ranks().ranks(), "is", "are"), slow.wait_percent());
}

}  // namespace muster
