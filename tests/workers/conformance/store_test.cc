// The store and the registry. The first cases of each are worked out from
// OneFlow's and Ray Tune's source.

#include <cstdint>
#include <string>
#include <string_view>
#include <thread>
#include <vector>

#include "tests/workers/conformance/suite.h"

namespace muster::conformance {
namespace {

using namespace std::string_literals;

constexpr const char* kPlain = nullptr;

muster_bytes View(std::string_view text) { return {text.data(), text.size()}; }

std::string Take(muster_bytes& bytes) {
  std::string text(
      std::string_view(static_cast<const char*>(bytes.data), bytes.size));
  muster_bytes_free(&bytes);
  return text;
}

void Set(const char* category, const std::string& name, std::string_view text) {
  const muster_bytes value = View(text);
  EXPECT_OK(muster_store_set(category, name.c_str(), &value, nullptr));
}

std::string Get(const char* category, const char* name) {
  muster_bytes value = {};
  EXPECT_OK(muster_store_get(category, name, &value, nullptr));
  return Take(value);
}

int64_t Add(const char* name, int64_t amount) {
  int64_t sum = 0;
  EXPECT_OK(muster_store_add(kPlain, name, amount, &sum, nullptr));
  return sum;
}

void Meet() { EXPECT_OK(muster_barrier(MUSTER_WORLD, nullptr)); }

// How many ranks pass true.
int64_t Count(bool condition) {
  int64_t count = condition ? 1 : 0;
  const muster_buffer buffer = {&count, 1, MUSTER_INT64, MUSTER_HOST};
  EXPECT_OK(
      muster_all_reduce(MUSTER_WORLD, &buffer, &buffer, MUSTER_SUM, nullptr));
  return count;
}

TEST(Store, AWaitEndsWhenTheKeyIsSetAndDoesNotConsumeIt) {
  muster_bytes value = {};
  EXPECT_TRUE(Gave(muster_store_get(kPlain, "k", &value, nullptr),
                   MUSTER_NOT_FOUND, "k"));
  Works works;
  EXPECT_OK(muster_store_wait(kPlain, "k", &value, works.Next()));
  EXPECT_EQ(muster_work_wait(works.last(), 0), MUSTER_PENDING);
  Meet();
  if (muster_rank() == 0) Set(kPlain, "k", "v");
  works.Finish();
  EXPECT_EQ(Take(value), "v");
  EXPECT_EQ(Get(kPlain, "k"), "v");
}

TEST(Store, AddReturnsTheNewSum) {
  const std::string own = "sum" + std::to_string(muster_rank());
  EXPECT_EQ(Add(own.c_str(), 1), 1);
  EXPECT_EQ(Add(own.c_str(), 1), 2);
  EXPECT_EQ(Add(own.c_str(), 5), 7);
}

TEST(Store, OneCallerRunsOnceAndTheOthersWaitForIt) {
  int chosen = 0;
  EXPECT_OK(muster_store_once_begin("once", &chosen, nullptr));
  if (chosen != 0) {
    Set(kPlain, "once", "done");
    EXPECT_OK(muster_store_once_end("once", /*succeeded=*/1, nullptr));
  }
  EXPECT_EQ(Get(kPlain, "once"), "done");
  EXPECT_EQ(Count(chosen != 0), 1);
  EXPECT_OK(muster_store_once_begin("once", &chosen, nullptr));
  EXPECT_EQ(chosen, 0);
}

TEST(Store, ABarrierCountsRanksAndNotCalls) {
  NEEDS_RANKS(2);
  if (muster_rank() == 0) {
    const auto call = [] {
      const muster_options options = {.size = sizeof options,
                                      .timeout_ms = 100};
      EXPECT_NE(muster_store_barrier("two", 2, &options), MUSTER_OK);
    };
    const std::jthread second(call);
    call();
  }
  Meet();
  for (int round = 1; round <= 2; ++round) {
    Add("arrived", 1);
    EXPECT_OK(muster_store_barrier("all", 0, nullptr));
    EXPECT_GE(Add("arrived", 0), round * muster_world_size());
  }
}

TEST(Store, OneRankWinsARace) {
  const std::string own = "rank " + std::to_string(muster_rank());
  const muster_bytes value = View(own);
  const muster_code created =
      muster_store_create(kPlain, "race", &value, nullptr);
  EXPECT_EQ(Count(created == MUSTER_ALREADY_EXISTS), muster_world_size() - 1);
  const std::string first = Get(kPlain, "race");
  EXPECT_EQ(first == own, created == MUSTER_OK);
  Meet();

  const muster_bytes expected = View(first);
  const muster_bytes next = View("next");
  int was_set = 0;
  EXPECT_OK(muster_store_compare_and_set(kPlain, "race", &expected, &next,
                                         &was_set, nullptr));
  EXPECT_EQ(Count(was_set != 0), 1);
  EXPECT_EQ(Get(kPlain, "race"), "next");
}

TEST(Store, ALockKeepsOthersOut) {
  constexpr int kTurns = 5;
  for (int turn = 0; turn < kTurns; ++turn) {
    EXPECT_OK(muster_store_lock("lock", nullptr));
    Set(kPlain, "guarded", std::to_string(Add("guarded", 0) + 1));
    EXPECT_OK(muster_store_unlock("lock", nullptr));
  }
  Meet();
  EXPECT_EQ(Add("guarded", 0), kTurns * muster_world_size());
  int taken = 0;
  EXPECT_OK(muster_store_try_lock("lock", &taken, nullptr));
  EXPECT_EQ(Count(taken != 0), 1);
  EXPECT_EQ(muster_store_unlock("lock", nullptr) == MUSTER_OK, taken != 0);
}

TEST(Store, ThreadsShareIt) {
  constexpr int kThreads = 4;
  std::vector<std::jthread> threads(kThreads);
  for (std::jthread& thread : threads) {
    thread = std::jthread([] { Add("threads", 1); });
  }
  threads.clear();
  Meet();
  EXPECT_EQ(Add("threads", 0), kThreads * muster_world_size());
}

TEST(Store, ValuesAreBytesFromNoneToManyChunks) {
  std::string large(8'000'001, '\0');
  for (size_t i = 0; i < large.size(); i += 97) large[i] = static_cast<char>(i);
  if (muster_rank() == muster_world_size() - 1) {
    Set(kPlain, "empty", "");
    Set(kPlain, "large", large);
  }
  Meet();
  EXPECT_EQ(Get(kPlain, "empty"), "");
  EXPECT_TRUE(Get(kPlain, "large") == large);
}

TEST(Registry, TheLastCopyFromBeforeInitReachesEveryRank) {
  const bool registers = muster_rank() == 0;
  EXPECT_OK(muster_finalize(nullptr));
  if (registers) {
    std::string value = "1";
    Set("early", "a", value);
    value = "2";
    Set("early", "a", value);
    value = "3";
    EXPECT_EQ(Get("early", "a"), "2");
  }
  EXPECT_OK(muster_init(nullptr));
  Meet();
  EXPECT_EQ(Get("early", "a"), "2");
}

TEST(Registry, CategoriesAreListedAndDeletedApart) {
  const std::string own = "größe/" + std::to_string(muster_rank());
  for (const char* name : {"b/2", "a", "b/1"}) Set(own.c_str(), name, name);
  Set("other", "b/3", "");
  muster_bytes names = {};
  EXPECT_OK(muster_store_list(own.c_str(), "b/", &names, nullptr));
  EXPECT_EQ(Take(names), "b/1\0b/2\0"s);

  size_t deleted = 0;
  EXPECT_OK(muster_store_delete_prefix(own.c_str(), "b/", &deleted, nullptr));
  EXPECT_EQ(deleted, 2);
  for (const int wanted : {1, 0}) {
    int existed = -1;
    EXPECT_OK(muster_store_delete(own.c_str(), "a", &existed, nullptr));
    EXPECT_EQ(existed, wanted);
  }
  EXPECT_EQ(Get("other", "b/3"), "");
}

}  // namespace
}  // namespace muster::conformance
