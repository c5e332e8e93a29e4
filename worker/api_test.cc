// What one process can show: arguments, states, and an agent that misbehaves.
// tests/e2e/test_library.py has the collectives among several ranks.
#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include <array>
#include <cstdlib>
#include <functional>
#include <future>
#include <string>
#include <vector>

#include "common/framing.h"
#include "common/unique_fd.h"
#include "common/version.h"
#include "muster/muster.hpp"
#include "proto/worker.pb.h"

namespace muster {
namespace {

using ::std::chrono::milliseconds;
using ::testing::ElementsAre;
using ::testing::HasSubstr;

void ExpectError(muster_code code, const std::string& part,
                 const std::function<void()>& call) {
  try {
    call();
    ADD_FAILURE() << "no error about: " << part;
  } catch (const Error& error) {
    EXPECT_EQ(error.code(), code) << error.what();
    EXPECT_THAT(error.what(), HasSubstr(part));
  }
}

class ApiTest : public testing::Test {
 protected:
  ~ApiTest() override {
    muster_abandon();
    for (const char* name : {"MUSTER_TIMEOUT", "MUSTER_AGENT_SOCKET"}) {
      unsetenv(name);
    }
  }
};

TEST_F(ApiTest, CallsNeedAJob) {
  EXPECT_EQ(Rank(), -1);
  ExpectError(MUSTER_INVALID_STATE, "muster_barrier: This process is not in",
              [] { Barrier(); });
  Init();
  EXPECT_EQ(Rank(), 0);
  EXPECT_EQ(WorldSize(), 1);
  ExpectError(MUSTER_INVALID_STATE, "already in a job", [] { Init(); });
  Finalize();
  Finalize();
  EXPECT_EQ(WorldSize(), -1);
}

TEST_F(ApiTest, BadArgumentsAreRefusedAndDoNoHarm) {
  const Session session;
  std::array<int32_t, 4> ints = {1, 2, 3, 4};
  std::array<float, 4> floats = {};
  std::array<bool, 1> bools = {};
  const std::span all(ints);
  const auto raw = [&](void* data, size_t count, int dtype, int memory) {
    return [=] {
      AllReduce(Buffer(data, count, static_cast<muster_dtype>(dtype),
                       static_cast<muster_memory>(memory)));
    };
  };
  const std::pair<const char*, std::function<void()>> cases[] = {
      {"data is NULL", raw(nullptr, 1, MUSTER_INT32, MUSTER_HOST)},
      {"not a muster_dtype", raw(ints.data(), 1, 0, MUSTER_HOST)},
      {"neither MUSTER_HOST", raw(ints.data(), 1, MUSTER_INT32, 0)},
      {"more than memory", raw(ints.data(), -1, MUSTER_INT32, MUSTER_HOST)},
      {"not aligned", raw(reinterpret_cast<char*>(ints.data()) + 1, 1,
                          MUSTER_INT32, MUSTER_HOST)},
      {"not a muster_op", [&] { AllReduce(ints, muster_op{}); }},
      {"Bool has no average", [&] { AllReduce(bools, MUSTER_AVERAGE); }},
      {"same type", [&] { AllReduce(ints, floats); }},
      {"not overlap", [&] { AllReduce(all.first(3), all.last(3)); }},
      {"gives itself 4 elements, but expects 2",
       [&] { Scatter(ints, all.first(2), 0); }},
      {"source is rank 1", [&] { Broadcast(ints, 1); }},
      {"source is rank -1", [&] { Scatter(ints, ints, -1); }},
      {"no rank 1", [] { Group({0, 1}); }},
      {"in the list twice", [] { Group({0, 0}); }},
      {"cannot transfer to itself", [&] { Send(ints, 0); }},
      {"2 outputs for 1 ranks", [&] { AllGather(ints, {ints, ints}); }},
      {"the limit is 3",
       [&] { BroadcastObject(ints, 0, MUSTER_HOST, {.max_object_bytes = 3}); }},
      {"no group 0", [] { Barrier({.group = 0}); }},
      {"passed 0 objects",
       [] { ScatterObject(std::vector<std::string>(), 0); }},
  };
  for (const auto& [part, call] : cases) {
    ExpectError(MUSTER_INVALID_ARGUMENT, part, call);
  }
  AllReduce(all.first(2), all.last(2));
  EXPECT_THAT(ints, ElementsAre(1, 2, 1, 2));
}

TEST_F(ApiTest, OptionsMayGrow) {
  const Session session;
  struct {
    muster_options known;
    int64_t later;
  } options = {};
  EXPECT_EQ(muster_barrier(MUSTER_WORLD, &options.known),
            MUSTER_INVALID_ARGUMENT);
  options.known.size = sizeof options;
  EXPECT_EQ(muster_barrier(MUSTER_WORLD, &options.known), MUSTER_OK);
  options.later = 1;
  EXPECT_EQ(muster_barrier(MUSTER_WORLD, &options.known),
            MUSTER_INVALID_ARGUMENT);
  EXPECT_THAT(muster_last_error(), HasSubstr("does not know"));
}

TEST_F(ApiTest, TimeoutVariableMustBePositive) {
  for (const char* value : {"soon", "0", "-1", "nan"}) {
    setenv("MUSTER_TIMEOUT", value, /*replace=*/1);
    ExpectError(MUSTER_INVALID_ARGUMENT, "MUSTER_TIMEOUT", [] { Init(); });
  }
}

// The test plays the agent of rank 1 of 2.
class AgentTest : public ApiTest {
 protected:
  void SetUp() override {
    const std::string name = "muster-api-test-" + std::to_string(getpid());
    sockaddr_un address = {.sun_family = AF_UNIX};
    name.copy(address.sun_path + 1, name.size());
    const UniqueFd listener(socket(AF_UNIX, SOCK_STREAM, 0));
    ASSERT_EQ(bind(listener.get(), reinterpret_cast<sockaddr*>(&address),
                   offsetof(sockaddr_un, sun_path) + 1 + name.size()),
              0);
    ASSERT_EQ(listen(listener.get(), 1), 0);
    setenv("MUSTER_AGENT_SOCKET", name.c_str(), /*replace=*/1);
    setenv("MUSTER_WORKER_TICKET", "ticket", /*replace=*/1);
    setenv("MUSTER_TIMEOUT", "30.5", /*replace=*/1);

    auto init = std::async(std::launch::async, [] { Init(); });
    socket_.Reset(accept(listener.get(), nullptr, nullptr));
    const proto::WorkerRequest request = Receive();
    EXPECT_EQ(request.attach().ticket(), "ticket");
    EXPECT_EQ(request.attach().protocol(), kProtocolVersion);
    EXPECT_LE(request.timeout_ms(), 30500);
    proto::WorkerReply reply;
    reply.set_id(request.id());
    reply.mutable_placement()->set_rank(1);
    reply.mutable_placement()->set_world_size(2);
    Send(Frame(reply.SerializeAsString()));
    init.get();
    ASSERT_EQ(Rank(), 1);
  }

  // An empty request once the worker has closed its end.
  proto::WorkerRequest Receive() {
    proto::WorkerRequest request;
    for (char byte = 0; read(socket_.get(), &byte, 1) == 1;) {
      frames_.Append({&byte, 1});
      if (const auto frame = frames_.Next().value()) {
        EXPECT_TRUE(request.ParseFromString(*frame));
        break;
      }
    }
    return request;
  }

  void Send(const std::string& bytes) {
    EXPECT_EQ(write(socket_.get(), bytes.data(), bytes.size()), bytes.size());
  }

  void SendError(uint64_t id, absl::StatusCode code, const std::string& text) {
    proto::WorkerReply reply;
    reply.set_id(id);
    reply.set_error_code(static_cast<int>(code));
    reply.set_error(text);
    Send(Frame(reply.SerializeAsString()));
  }

  // Returns once the agent has the request.
  std::future<void> StartBarrier() {
    auto barrier = std::async(std::launch::async, [] { Barrier(); });
    request_ = Receive();
    EXPECT_EQ(request_.meet().name(), "barrier");
    return barrier;
  }

  UniqueFd socket_;
  FrameReader frames_;
  proto::WorkerRequest request_;
};

TEST_F(AgentTest, ItsErrorIsPassedOn) {
  auto barrier = StartBarrier();
  SendError(request_.id() + 1, absl::StatusCode::kInternal, "Not for you.");
  SendError(request_.id(), absl::StatusCode::kDeadlineExceeded, "No rank 0.");
  ExpectError(MUSTER_TIMED_OUT, "No rank 0.", [&] { barrier.get(); });
}

TEST_F(AgentTest, FreeingAWorkWithdrawsItsRequest) {
  Work work;
  Barrier({.work = &work});
  const uint64_t id = Receive().id();
  EXPECT_FALSE(work.Done());
  EXPECT_FALSE(work.error());
  EXPECT_GT(work.TimeLeft(), milliseconds(0));
  ExpectError(MUSTER_INVALID_ARGUMENT, "still under way",
              [&] { Barrier({.work = &work}); });
  work = Work();
  EXPECT_EQ(Receive().cancel(), id);
  ExpectError(MUSTER_ABORTED, "An earlier call failed", [] { Barrier(); });
}

TEST_F(AgentTest, ABarrierThatNeverGotItsTurnFailsTheLaterOnes) {
  auto first = StartBarrier();
  ExpectError(MUSTER_TIMED_OUT, "waiting for an earlier one",
              [] { Barrier({.timeout = milliseconds(1)}); });
  SendError(request_.id(), absl::StatusCode::kOk, "");
  first.get();
  ExpectError(MUSTER_TIMED_OUT, "An earlier call failed", [] { Barrier(); });
}

TEST_F(AgentTest, CancellingEndsAWriteThatTheAgentDoesNotRead) {
  const std::string value(1000, 'v');
  const muster_bytes bytes = {value.data(), value.size()};
  std::vector<Work> writes(400);  // more than the socket holds
  for (Work& write : writes) {
    ASSERT_EQ(muster_store_set(nullptr, "key", &bytes,
                               internal::COptions({.work = &write})),
              MUSTER_OK);
  }
  muster_abandon();
  for (const Work& write : writes)
    EXPECT_EQ(write.error()->code(), MUSTER_ABORTED);
}

TEST_F(AgentTest, FinalizeCancelsWhatOutlastsIt) {
  auto barrier = StartBarrier();
  Work queued;
  Barrier({.work = &queued});
  ExpectError(MUSTER_TIMED_OUT, "were cancelled",
              [] { Finalize({.timeout = milliseconds(1)}); });
  EXPECT_EQ(Rank(), -1);
  ExpectError(MUSTER_ABORTED, "left the job", [&] { barrier.get(); });
  ExpectError(MUSTER_ABORTED, "This process has left", [&] { queued.Wait(); });
}

TEST_F(AgentTest, ANoticeEndsThisCallAndLaterOnes) {
  auto barrier = StartBarrier();
  SendError(0, absl::StatusCode::kUnavailable, "Rank 0 died.");
  ExpectError(MUSTER_ABORTED, "Rank 0 died.", [&] { barrier.get(); });
  std::array<float, 1> value = {};
  ExpectError(MUSTER_ABORTED, "Rank 0 died.", [&] { AllReduce(value); });
}

TEST_F(AgentTest, ItsDeathEndsTheCall) {
  auto barrier = StartBarrier();
  socket_.Reset();
  ExpectError(MUSTER_ABORTED, "agent has gone", [&] { barrier.get(); });
  Finalize();  // writes to the closed socket
}

TEST_F(AgentTest, GarbageEndsTheCall) {
  auto barrier = StartBarrier();
  Send("\xff\xff\xff\xff");
  ExpectError(MUSTER_INTERNAL, "cannot read", [&] { barrier.get(); });
}

TEST_F(AgentTest, SilenceEndsTheCall) {
  ExpectError(MUSTER_TIMED_OUT, "agent did not answer",
              [] { Barrier({.timeout = milliseconds(1)}); });
}

TEST_F(AgentTest, FinalizeDetaches) {
  Finalize();
  EXPECT_TRUE(Receive().has_detach());
}

TEST_F(AgentTest, AbandonDoesNotDetach) {
  muster_abandon();
  EXPECT_EQ(Receive().kind_case(), proto::WorkerRequest::KIND_NOT_SET);
}

}  // namespace
}  // namespace muster
