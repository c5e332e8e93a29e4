#ifndef LAUNCHER_BASE_EVENT_BACKGROUND_H_
#define LAUNCHER_BASE_EVENT_BACKGROUND_H_

#include <memory>
#include <thread>
#include <utility>

#include "launcher/base/event/loop.h"

namespace muster {

// Runs `work` on a new thread, then `done` with its result on the loop.
template <typename Work, typename Done>
void InBackground(Loop& loop, Work work, Done done) {
  std::thread([&loop, work = std::move(work),
               done = std::move(done)]() mutable {
    std::shared_ptr<decltype(work())> result(new auto(work()));
    loop.Post([result = std::move(result), done = std::move(done)] {
      done(*result);
    });
  }).detach();
}

}  // namespace muster

#endif  // LAUNCHER_BASE_EVENT_BACKGROUND_H_
