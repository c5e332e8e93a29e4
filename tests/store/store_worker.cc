// A worker that uses the store as a program would. `store_worker SCENARIO` runs
// one of the functions below on each rank, and prints "passed".
#include <sys/wait.h>
#include <unistd.h>

#include <chrono>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <functional>
#include <map>
#include <numeric>
#include <string>
#include <thread>
#include <vector>

#include "muster/muster.hpp"

#define REQUIRE(condition) Require(condition, #condition, __LINE__)
#define REQUIRE_ERROR(code, text, statement) \
  RequireError(code, text, [&] { statement; }, __LINE__)

namespace {

using muster::NamedBarrier;
using muster::Rank;
using muster::WorldSize;
using Names = std::vector<std::string>;

const muster::Store store;
const muster::Options briefly = {.timeout = std::chrono::milliseconds(50)};

void Require(bool holds, const char* what, int line) {
  if (holds) return;
  std::fprintf(stderr, "line %d: %s\n", line, what);
  _exit(1);
}

void RequireError(muster_code code, const char* text,
                  const std::function<void()>& statement, int line) {
  try {
    statement();
  } catch (const muster::Error& error) {
    return Require(
        error.code() == code && std::strstr(error.what(), text) != nullptr,
        error.what(), line);
  }
  Require(false, "no error", line);
}

bool Has(const muster::Store& keys, const std::string& name,
         std::string_view value) {
  const auto found = keys.Get(name);
  return found && found->view() == value;
}

// The same before init and after it.
void UseKeys(const muster::Store& keys, const std::string& prefix) {
  const std::string k = prefix + "k";
  const std::string n = prefix + "n";
  const std::string large(600'000, 'x');
  REQUIRE(!keys.Get(k) && !keys.Contains(k) && !keys.Delete(k));
  REQUIRE(!keys.CompareAndSet(k, "", "v"));
  REQUIRE(keys.Create(k, "") && Has(keys, k, "") && keys.Contains(k));
  REQUIRE(!keys.Create(k, large));
  REQUIRE(keys.CompareAndSet(k, "", large) && keys.Contains(k));
  REQUIRE(!keys.CompareAndSet(k, large.substr(1) + "y", "v"));
  REQUIRE(keys.Wait(k).view() == large);
  REQUIRE(keys.CompareAndSet(k, large, "v") && Has(keys, k, "v"));
  REQUIRE(keys.Add(n, 1) == 1 && keys.Add(n, 1) == 2 && keys.Add(n, 5) == 7);
  REQUIRE_ERROR(MUSTER_INVALID_ARGUMENT, "no whole number", keys.Add(k, 1));
  REQUIRE_ERROR(MUSTER_INVALID_ARGUMENT, "64 bits", keys.Add(n, INT64_MAX));
  REQUIRE_ERROR(MUSTER_INVALID_ARGUMENT, "UTF-8", keys.Set("\xff", ""));
  REQUIRE_ERROR(MUSTER_INVALID_ARGUMENT, "NUL", keys.Set({"a\0b", 3}, ""));
  REQUIRE_ERROR(MUSTER_OUT_OF_MEMORY, "1 GiB",
                keys.Set(k, std::span(large.data(), (1 << 30) + 1)));
  muster::Work work;
  keys.Set(prefix + "é", std::vector<char>{'a', '\0'}, {.work = &work});
  work.Wait();
  REQUIRE(Has(keys, prefix + "é", {"a\0", 2}));
  REQUIRE(keys.List(prefix) == Names({k, n, prefix + "é"}));
  REQUIRE(keys.Delete(k) && keys.DeletePrefix(prefix) == 2);
}

void Keys() {
  REQUIRE_ERROR(MUSTER_INVALID_STATE, "muster_init", store.Set("k", "v"));
  UseKeys(muster::Registry("c"), "");
  const muster::Session session;
  muster::Barrier();  // Gloo has now used the store
  REQUIRE(store.List().empty());
  NamedBarrier("listed");
  UseKeys(store, std::to_string(Rank()));
  UseKeys(muster::Registry("c"), std::to_string(Rank()));
  REQUIRE_ERROR(MUSTER_TIMED_OUT, "key 'never'", store.Wait("never", briefly));
  REQUIRE_ERROR(MUSTER_INVALID_ARGUMENT, "empty", muster::Registry("").List());
  REQUIRE(muster_store_set(nullptr, "k", nullptr, nullptr) ==
          MUSTER_INVALID_ARGUMENT);
  REQUIRE(muster_store_get(nullptr, nullptr, nullptr, nullptr) ==
          MUSTER_INVALID_ARGUMENT);

  muster::Work pull;
  const muster::Object pulled = store.Wait("pushed", {.work = &pull});
  REQUIRE(!pull.Done());
  NamedBarrier("pulling");
  if (Rank() == 0) store.Set("pushed", "v");
  pull.Wait();
  REQUIRE(pulled.view() == "v" && store.Wait("pushed").view() == "v");

  store.Create("count", "0");
  std::vector<std::jthread> threads(3);
  for (std::jthread& thread : threads) {
    thread = std::jthread([] {
      for (int done = 0; done < 10;) {
        const std::string old(store.Wait("count").view());
        done += store.CompareAndSet("count", old,
                                    std::to_string(std::stoi(old) + 1))
                    ? 1
                    : 0;
      }
    });
  }
  threads.clear();
  NamedBarrier("counted");
  REQUIRE(store.Add("count", 0) == 30 * WorldSize());
}

void Registry() {
  const muster::Registry registry("envs");
  const char* rank = std::getenv("RANK");
  if (rank == nullptr || std::string(rank) == "0") {
    registry.Register("a", "1");
    registry.Register("a", "2");
    std::vector<char> list = {1};
    registry.Register("list", list);
    list.push_back(2);
    REQUIRE(Has(registry, "list", "\1"));
  }
  registry.Register("dropped", "");
  REQUIRE(registry.Unregister("dropped"));
  registry.Create("first", std::to_string(getpid()));
  registry.Add("ranks", 1);
  REQUIRE_ERROR(MUSTER_INVALID_STATE, "cannot wait", registry.Wait("never"));
  if (fork() == 0) _exit(registry.Unregister("first") ? 0 : 1);
  int status = 1;
  REQUIRE(wait(&status) > 0 && status == 0);

  muster::Init();
  REQUIRE(registry.Contains("first"));
  const std::string first(registry.Wait("first").view());
  NamedBarrier("registered");
  const auto all = registry.All();
  REQUIRE(all.size() == 4 && all.at("a").view() == "2" &&
          all.at("list").view() == "\1");
  REQUIRE(all.at("first").view() == first);
  REQUIRE(all.at("ranks").view() == std::to_string(WorldSize()));
  REQUIRE(!store.Contains("a") && !muster::Registry("env").Contains("sa"));
  muster::Finalize();
  REQUIRE(registry.All().empty());
}

void Turns() {
  const muster::Session session;
  for (int i = 0; i < 10; ++i) {
    const muster::Lock lock("count");
    REQUIRE(store.Add("inside", 1) == 1 && store.Add("inside", -1) == 0);
  }
  try {
    muster::RunOnce("work", [] {
      if (store.Add("tries", 1) == 1) throw std::runtime_error("the first try");
    });
  } catch (const std::runtime_error&) {
    muster::RunOnce("work", [] { store.Add("tries", 1); });
  }
  REQUIRE(!muster::RunOnce("work", [] {}) && Has(store, "tries", "2"));

  std::optional<muster::Lock> held;
  if (Rank() == 0) held = muster::Lock::Try("l");
  NamedBarrier("step");
  REQUIRE(!muster::Lock::Try("l"));
  REQUIRE_ERROR(MUSTER_TIMED_OUT, "held by rank 0", muster::Lock("l", briefly));
  REQUIRE(Rank() == 0 ||
          muster_store_unlock("l", nullptr) == MUSTER_INVALID_STATE);
  muster_work* work = nullptr;
  const muster_options later = {.size = sizeof later, .work = &work};
  REQUIRE(muster_store_lock("l", &later) == MUSTER_OK);
  REQUIRE(muster_work_wait(work, 20) == MUSTER_PENDING);
  muster_work_free(work);
  NamedBarrier("step");
  held.reset();
  const muster::Lock last("l");

  // Cancelled too late to keep it from being taken.
  REQUIRE(muster_store_lock("late", &later) == MUSTER_OK);
  while (muster::Lock::Try("late")) std::this_thread::yield();
  muster_work_free(work);
  REQUIRE(muster::Lock::Try("late").has_value());
}

// Rank 0 gives up its locks by leaving, and goes on living.
void Leave() {
  muster::Init();
  int chosen = 0;
  if (Rank() == 0) {
    REQUIRE(muster_store_lock("l", nullptr) == MUSTER_OK);
    REQUIRE(muster_store_once_begin("o", &chosen, nullptr) == MUSTER_OK &&
            chosen == 1);
    // A guest, beside the library.
    REQUIRE(std::system("$MUSTER kv set holding yes") == 0);
    muster::Finalize();
    muster::Init();
    store.Wait("handed over");
  } else {
    store.Wait("holding");
    const muster::Lock lock("l");
    REQUIRE(muster::RunOnce("o", [] {}));
    store.Set("handed over", "");
  }
}

// An upload that is cancelled leaves neither a key nor a claim on the quota.
void Cancel() {
  const muster::Session session;
  // As a program may for another library. The agent starts only after this.
  setenv("WORLD_SIZE", "2", 1);
  const std::vector<char> value(size_t{64} << 20);
  for (int i = 0; i < 80; ++i) {
    muster::Work work;
    store.Set("k", value, {.work = &work});
    if (work.WaitFor(std::chrono::milliseconds(2))) store.Delete("k");
  }
  store.Set("k", value, {.timeout = std::chrono::seconds(30)});
  REQUIRE(store.Wait("k").view().size() == value.size());
}

// The last rank writes $MEBIBYTES, and the ranks read it one after another.
void Large() {
  const muster::Session session;
  const size_t words = std::stoul(std::getenv("MEBIBYTES")) << 17;
  const auto timed = [](const char* what, const std::function<void()>& step) {
    const auto start = std::chrono::steady_clock::now();
    step();
    const std::chrono::duration<double> time =
        std::chrono::steady_clock::now() - start;
    std::printf("rank %d: %s in %.2f s\n", Rank(), what, time.count());
  };
  if (Rank() == WorldSize() - 1) {
    std::vector<uint64_t> value(words);
    std::iota(value.begin(), value.end(), 0);
    timed("set", [&] { store.Set("large", value); });
  }
  NamedBarrier("written");
  const muster::Lock in_turn("reading");
  muster::Object value;
  timed("got", [&] { value = store.Wait("large"); });
  REQUIRE(value.bytes().size() == words * 8);
  const auto* word = reinterpret_cast<const uint64_t*>(value.bytes().data());
  for (size_t i = 0; i < words; ++i) {
    if (word[i] != i) REQUIRE(word[i] == i);
  }
}

}  // namespace

int main(int argc, char** argv) {
  const std::map<std::string, void (*)()> scenarios = {
      {"keys", Keys},   {"registry", Registry}, {"turns", Turns},
      {"leave", Leave}, {"cancel", Cancel},     {"large", Large}};
  REQUIRE(argc == 2);
  scenarios.at(argv[1])();
  std::puts("passed");
}
