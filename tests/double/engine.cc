#include "tests/double/engine.h"

#include <poll.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include <algorithm>
#include <condition_variable>
#include <csignal>
#include <cstdlib>
#include <list>
#include <mutex>
#include <random>
#include <thread>
#include <vector>

#include "tests/double/report.h"
#include "tests/double/settings.h"

namespace muster::doubles {
namespace {

struct Engine {
  const pid_t pid = getpid();
  const int wake_fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
  std::mutex mutex;
  std::condition_variable_any round_ended;
  std::list<std::function<bool()>> tasks;
  std::vector<pollfd> watched;
  Time next_round;
  std::vector<std::function<void(int status)>> exit_checks;
  std::mt19937_64 random{GetSettings().seed};
};

void RunRounds(Engine* engine) {
  while (true) {
    std::unique_lock lock(engine->mutex);
    eventfd_t ignored = 0;
    eventfd_read(engine->wake_fd, &ignored);
    engine->watched = {{.fd = engine->wake_fd, .events = POLLIN}};
    engine->next_round = Now() + std::chrono::hours(1);
    for (auto task = engine->tasks.begin(); task != engine->tasks.end();) {
      task = (*task)() ? engine->tasks.erase(task) : std::next(task);
    }
    std::vector<pollfd> watched = std::move(engine->watched);
    const int64_t wait = std::max<int64_t>(
        0, std::chrono::nanoseconds(engine->next_round - Now()).count());
    lock.unlock();
    engine->round_ended.notify_all();
    const timespec timeout = {wait / 1'000'000'000, wait % 1'000'000'000};
    ppoll(watched.data(), watched.size(), &timeout, nullptr);
  }
}

void CheckAtExit(int status, void* argument) {
  auto* engine = static_cast<Engine*>(argument);
  if (engine->pid != getpid()) return;
  const std::lock_guard lock(engine->mutex);
  for (const auto& check : engine->exit_checks) check(status);
}

// All state is left undestroyed, because this thread runs on during exit.
Engine* StartEngine() {
  auto* engine = new Engine;
  // The program's signals are not for our thread.
  sigset_t all;
  sigset_t before;
  sigfillset(&all);
  pthread_sigmask(SIG_SETMASK, &all, &before);
  std::thread(RunRounds, engine).detach();
  pthread_sigmask(SIG_SETMASK, &before, nullptr);
  on_exit(CheckAtExit, engine);
  return engine;
}

Engine& TheEngine() {
  static Engine* const engine = StartEngine();
  return *engine;
}

}  // namespace

Call::Call(const char* function) : forked_(TheEngine().pid != getpid()) {
  SetCurrentFunction(function);
  if (forked_) {
    ReportMisuse("called after fork");
    return;
  }
  failing_ = ShouldFail(function);
  TheEngine().mutex.lock();
}

Call::~Call() {
  if (!forked_) TheEngine().mutex.unlock();
}

void Spawn(std::function<bool()> task) {
  TheEngine().tasks.push_back(std::move(task));
  Wake();
}

void Wake() { eventfd_write(TheEngine().wake_fd, 1); }

void WakeAt(Time time) {
  TheEngine().next_round = std::min(TheEngine().next_round, time);
}

void WakeOn(int fd, int poll_events) {
  TheEngine().watched.push_back(
      {.fd = fd, .events = static_cast<int16_t>(poll_events)});
}

void Await(const std::function<bool()>& done) {
  TheEngine().round_ended.wait(TheEngine().mutex, done);
}

void AtAnyExit(std::function<void(int status)> check) {
  TheEngine().exit_checks.push_back(std::move(check));
}

void AtCleanExit(std::function<void()> check) {
  AtAnyExit([check = std::move(check)](int status) {
    if (status == 0) check();
  });
}

int Random(int low, int high) {
  return std::uniform_int_distribution(low, high)(TheEngine().random);
}

}  // namespace muster::doubles
