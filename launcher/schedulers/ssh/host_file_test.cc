#include "launcher/schedulers/ssh/host_file.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "absl/strings/str_cat.h"

namespace muster {
namespace {

// "a*2 b ", or the error.
std::string Read(const std::string& text) {
  const auto hosts = ParseHosts(text, "hosts");
  if (!hosts.ok()) return std::string(hosts.status().message());
  std::string shown;
  for (const auto& [login, slots] : *hosts) {
    absl::StrAppend(&shown, login, slots ? absl::StrCat("*", *slots) : "", " ");
  }
  return shown;
}

TEST(ParseHostsTest, ReadsEachKindOfList) {
  const std::pair<const char*, const char*> cases[] = {
      {"b, me@a,fd00::1", "b me@a fd00::1 "},
      {"gpu[09-10]:2,c", "gpu09*2 gpu10*2 c "},
      {"# ours\na slots=8 max_slots=16\n\n\tb\tSlots = 4 # old\n", "a*8 b*4 "},
      {"\xef\xbb\xbf"
       "a\r\nb\xc2\xa0slots=2\rc",
       "a b*2 c "},
      {"a\nb\nA\na:2\n", "a*4 b "},
  };
  for (const auto& [text, hosts] : cases) EXPECT_EQ(Read(text), hosts);
}

TEST(ParseHostsTest, NamesTheLineAndTheFault) {
  const std::pair<std::string, const char*> cases[] = {
      {"# none\n", "hosts names no host"},
      {"a\nb slots=0\n", "hosts, line 2: slots is '0'"},
      {"10.0.0.1 gpu1", "'gpu1' is not slots=N"},
      {"a port=22", "~/.ssh/config"},
      {"a:2222", "A port belongs in"},
      {"a:2 slots=2", "'a:2' is not HOST"},
      {"a,8", "'8' is not HOST"},
      {"a;b", "'a;b' is not HOST"},
      {"-v", "'-v' is not HOST"},
      {"a[2-1]", "is not a list"},
      {std::string("\xff\xfe"
                   "a\0",
                   4),
       "UTF-16"},
  };
  for (const auto& [text, error] : cases) {
    EXPECT_THAT(Read(text), ::testing::HasSubstr(error));
  }
}

}  // namespace
}  // namespace muster
