// A worker that runs its arguments as steps, and prints a line for each.
//
//   probe init 1@die sum=host
//
// "R@" limits a step to rank R. After a failed step the program exits with
// status 1, unless the step starts with "try-". See Step() for the steps.
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <deque>
#include <fstream>
#include <memory>
#include <optional>
#include <span>
#include <stdexcept>
#include <string>
#include <string_view>
#include <thread>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "muster/muster.hpp"
#include "worker/check/array.h"

namespace muster::tests {
namespace {

Options options;

muster_memory Memory(const std::string& name) {
  return name == "gpu" ? MUSTER_GPU : MUSTER_HOST;
}

void Connect(muster_memory memory) {
  Broadcast(Buffer(nullptr, 0, MUSTER_INT32, memory), 0, options);
}

// Adds up rank + 1.
std::string Sum(muster_memory memory) {
  Connect(memory);
  int32_t value = Rank() + 1;
  check::Array array(memory, sizeof value);
  array.Write(std::as_bytes(std::span(&value, 1)));
  array.Wait();
  AllReduce(array.As(MUSTER_INT32), MUSTER_SUM, options);
  std::memcpy(&value, array.Read().data(), sizeof value);
  return absl::StrCat(value);
}

// A call of the form "all-reduce,host,4,float32,sum". Returns the first element
// afterwards, as an int32.
std::string Collective(const std::string& call) {
  const std::vector<std::string> words = absl::StrSplit(call, ',');
  const std::vector<int32_t> values(std::stoi(words.at(2)), Rank() + 1);
  check::Array array(Memory(words.at(1)), values.size() * sizeof(int32_t));
  array.Write(std::as_bytes(std::span(values)));
  array.Wait();
  const Buffer buffer =
      array.As(words.at(3) == "float32" ? MUSTER_FLOAT32 : MUSTER_INT32);
  if (words[0] == "broadcast") {
    Broadcast(buffer, std::stoi(words.at(4)), options);
  } else if (words[0] == "send") {
    Send(buffer, 1 - Rank(), options);
  } else if (words[0] == "receive") {
    Receive(buffer, 1 - Rank(), options);
  } else {
    AllReduce(buffer, words.at(4) == "max" ? MUSTER_MAX : MUSTER_SUM, options);
  }
  if (values.empty()) return "ok";
  int32_t first = 0;
  std::memcpy(&first, array.Read().data(), sizeof first);
  return absl::StrCat(first);
}

// Of the number `rank + 1`, on the GPU.
std::string Transfer(bool sends, int peer) {
  int32_t value = Rank() + 1;
  check::Array array(MUSTER_GPU, sizeof value);
  array.Write(std::as_bytes(std::span(&value, 1)));
  array.Wait();
  if (sends) {
    Send(array.As(MUSTER_INT32), peer, options);
  } else {
    Receive(array.As(MUSTER_INT32), peer, options);
  }
  std::memcpy(&value, array.Read().data(), sizeof value);
  return absl::StrCat(value);
}

// Not an Array, which has a stream: CUDA may wait for a running kernel before
// it makes one more of those.
std::unique_ptr<void, cuda::FreeFn*> AllocateOnGpu() {
  const worker::CudaLibrary& cuda = *check::Require(worker::LoadCuda());
  check::Require(worker::SelectDevice(cuda, Device()));
  void* data = nullptr;
  check::Require(cuda.Check(cuda.malloc(&data, sizeof(int32_t)), "allocate"));
  return {data, cuda.free};
}

// Calls on the GPU that go on, each with memory of its own.
struct Started {
  std::unique_ptr<void, cuda::FreeFn*> memory = AllocateOnGpu();
  Work work;
};
auto& started = *new std::deque<Started>;
auto& second_group = *new std::optional<Group>;

void Start(const std::string& which) {
  Options asynchronous = options;
  if (which == "second") asynchronous.group = second_group.value();
  Started& call = started.emplace_back();
  asynchronous.work = &call.work;
  const Buffer buffer(call.memory.get(), 1, MUSTER_INT32, MUSTER_GPU);
  if (which == "receive") {
    Receive(buffer, 1 - Rank(), asynchronous);
    call.work.OrderStream(nullptr);
  } else if (which == "send") {
    Send(buffer, 1 - Rank(), asynchronous);
  } else {
    AllReduce(buffer, MUSTER_SUM, asynchronous);
  }
}

// From rank 0, through the GPU.
void BroadcastMebibytes(size_t count) {
  const std::string object(count << 20, 'x');
  const muster_bytes given = {object.data(), object.size()};
  muster_bytes result = {};
  const muster_code code = muster_broadcast_object(
      MUSTER_WORLD, &given, &result, 0, MUSTER_GPU, nullptr);
  if (code != MUSTER_OK) throw Error(code, muster_last_error());
  muster_bytes_free(&result);
}

std::string IsLoaded(const std::string& library) {
  std::ifstream maps("/proc/self/maps");
  for (std::string line; std::getline(maps, line);) {
    if (line.find(library) != std::string::npos) return "yes";
  }
  return "no";
}

// The child exits as a data loader's would, and reports its rank + 1.
std::string ForkAndExit() {
  const pid_t child = fork();
  if (child == 0) std::exit(Rank() + 1);
  int status = 0;
  waitpid(child, &status, 0);
  return absl::StrCat("child's status ", status);
}

// The child keeps whatever descriptors it inherits.
std::string ForkAndLinger() {
  const pid_t child = fork();
  if (child == 0) pause();
  return absl::StrCat(child);
}

std::string Step(const std::string& name, const std::string& value) {
  if (name == "init") {
    Init(options);
    return absl::StrCat("of ", WorldSize(), ", local ", LocalRank(), " of ",
                        LocalWorldSize(), ", generation ", Generation());
  }
  if (name == "sum") return Sum(Memory(value));
  if (name == "call") return Collective(value);
  if (name == "device") return absl::StrCat(Device());
  if (name == "send" || name == "receive") {
    return Transfer(name == "send", std::stoi(value));
  }
  if (name == "loaded") return IsLoaded(value);
  if (name == "fork") return ForkAndExit();
  if (name == "fork-and-linger") return ForkAndLinger();

  if (name == "finalize") {
    Finalize(options);
  } else if (name == "connect") {
    Connect(MUSTER_GPU);
  } else if (name == "second-group") {
    second_group = Group::Split(0, Rank());
  } else if (name == "start") {
    Start(value);
  } else if (name == "wait") {
    started.at(std::stoi(value)).work.Wait();
  } else if (name == "cancel") {
    started.at(std::stoi(value)).work = {};
  } else if (name == "free") {
    started.clear();
  } else if (name == "object-mib") {
    BroadcastMebibytes(std::stoi(value));
  } else if (name == "exit-at-once") {
    _exit(0);
  } else if (name == "barrier") {
    Barrier(options);
  } else if (name == "timeout-ms") {
    options.timeout = std::chrono::milliseconds(std::stoi(value));
  } else if (name == "await-file") {
    while (access(value.c_str(), F_OK) != 0) {
      std::this_thread::sleep_for(std::chrono::milliseconds(5));
    }
  } else if (name == "exit") {
    std::exit(std::stoi(value));
  } else if (name == "fail-in-generation") {
    if (Generation() == std::stoi(value)) std::exit(1);
  } else if (name == "die") {
    raise(SIGKILL);
  } else {
    throw std::invalid_argument("no such step");
  }
  return "ok";
}

int Main(std::span<char*> steps) {
  int rank = -1;
  for (std::string step : steps) {
    if (step.size() > 2 && step[1] == '@') {
      if (step[0] - '0' != rank) continue;
      step.erase(0, 2);
    }
    const bool may_fail = step.starts_with("try-");
    if (may_fail) step.erase(0, 4);
    const size_t equals = std::min(step.find('='), step.size());
    std::string result;
    bool failed = true;
    try {
      result = Step(step.substr(0, equals),
                    step.substr(std::min(equals + 1, step.size())));
      failed = false;
    } catch (const Error& error) {
      result = absl::StrCat("error ", error.code(), ": ", error.what());
    } catch (const std::exception& error) {
      result = absl::StrCat("exception: ", error.what());
    }
    if (Rank() >= 0) rank = Rank();
    std::printf("rank %d %s: %s\n", rank, step.c_str(), result.c_str());
    std::fflush(stdout);
    if (failed && !may_fail) return 1;
  }
  return 0;
}

}  // namespace
}  // namespace muster::tests

int main(int argc, char** argv) {
  return muster::tests::Main({argv + 1, argv + argc});
}
