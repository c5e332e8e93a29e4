#include "common/store_rules.h"

#include <gtest/gtest.h>

#include <string>

namespace muster {
namespace {

bool IsGoodName(const std::string& name) {
  proto::StoreRequest request;
  request.set_name(name);
  return CheckStoreRequest(request).ok();
}

TEST(StoreRulesTest, NamesAreUtf8) {
  for (const char* name :
       {"a", "\xc3\xa9", "\xed\x9f\xbf", "\xef\xbb\xbfx", "\xf4\x8f\xbf\xbf"}) {
    EXPECT_TRUE(IsGoodName(name)) << name;
  }
  // Latin-1, cut short, too long, a surrogate, and beyond Unicode.
  for (const char* name :
       {"\xe9x", "a\xe2\x82", "\xc0\x80", "\xed\xa0\x80", "\xf4\x90\x80\x80"}) {
    EXPECT_FALSE(IsGoodName(name)) << name;
  }
}

}  // namespace
}  // namespace muster
