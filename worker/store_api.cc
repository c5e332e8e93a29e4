// muster/store.h
#include <algorithm>
#include <functional>
#include <memory>
#include <mutex>
#include <span>
#include <string_view>

#include "common/status_macros.h"
#include "common/store_rules.h"
#include "muster/muster.h"
#include "worker/calls.h"
#include "worker/core/blob.h"
#include "worker/core/copy_bytes.h"
#include "worker/core/job_store.h"
#include "worker/store/held_entries.h"

namespace muster::worker {
namespace {

using proto::StoreReply;
using proto::StoreRequest;

// May run later, so it holds no reference to the caller's stack.
using Action = std::function<absl::Status(KeyClient& store, StoreRequest key)>;

absl::StatusOr<StoreRequest> ReadKey(const char* category, const char* name,
                                     const CallOptions& options) {
  if (name == nullptr) return Invalid("The name is NULL.");
  if (category != nullptr && *category == '\0') {
    return Invalid("A category cannot be empty. The plain store's is NULL.");
  }
  StoreRequest key;
  if (category != nullptr) key.set_category(category);
  key.set_name(name);
  key.set_for_job(options.lifetime == MUSTER_FOR_JOB);
  return key;
}

absl::Status Start(const CallOptions& options, StoreRequest key,
                   Action action) {
  WorkQueue queue;
  HeldEntries& held = HeldEntries::OfThisProcess();
  std::unique_lock lock(held.mutex());
  const auto membership = CurrentMembership();
  if (membership.ok()) {
    lock.unlock();
    auto run = [&job = (*membership)->job, key = std::move(key),
                action = std::move(action)](const Call& call) {
      JobStore store(job, call);
      return action(store, key);
    };
    return Perform(options, queue,
                   WorkInJob(*membership, options, {std::move(run)}));
  }
  if (key.category().empty()) return membership.status();

  absl::Status result = action(held, std::move(key));
  lock.unlock();
  if (options.work == nullptr) return result;
  const auto work =
      std::make_shared<Work>(Task{[result](const Call&) { return result; }},
                             Deadline(kLongestTimeout));
  RETURN_IF_ERROR(Perform(options, queue, work));
  work->Wait().IgnoreError();  // so that it is too late to cancel
  return absl::OkStatus();
}

muster_code OnKey(const char* call, const char* category, const char* name,
                  const muster_options* options,
                  absl::FunctionRef<absl::StatusOr<Action>()> prepare) {
  return WithOptions(call, options, [&](const CallOptions& checked) {
    ASSIGN_OR_RETURN(Action action, prepare());
    ASSIGN_OR_RETURN(StoreRequest key, ReadKey(category, name, checked));
    return Start(checked, std::move(key), std::move(action));
  });
}

absl::StatusOr<std::string_view> View(const char* what,
                                      const muster_bytes* bytes) {
  if (bytes == nullptr) return Invalid("%s is NULL.", what);
  if (bytes->data == nullptr && bytes->size > 0) {
    return Invalid("%s has %d bytes at NULL.", what, bytes->size);
  }
  return std::string_view(static_cast<const char*>(bytes->data), bytes->size);
}

template <typename T>
void Give(T* place, std::type_identity_t<T> result) {
  if (place != nullptr) *place = result;
}

// Even an empty result has an address.
absl::StatusOr<Blob> Allocate(size_t size) {
  absl::StatusOr<Blob> blob = Blob::Allocate(std::max<size_t>(size, 1));
  if (blob.ok()) return blob;
  return absl::ResourceExhaustedError(
      absl::StrFormat("Out of host memory for %d bytes.", size));
}

absl::Status Read(KeyClient& store, StoreRequest key, muster_bytes* value) {
  if (value == nullptr) {
    key.set_if_size(0);  // no large value is fetched
    return store.Do(StoreRequest::GET, std::move(key)).status();
  }
  Blob blob;
  size_t filled = 0;
  RETURN_IF_ERROR(store.Get(key, [&](size_t size, size_t offset,
                                     std::string_view piece) {
    if (blob.bytes().empty()) {
      ASSIGN_OR_RETURN(blob, Allocate(size));
    }
    CopyBytes(std::as_bytes(std::span(piece)), blob.bytes().subspan(offset));
    filled += piece.size();
    return absl::OkStatus();
  }));
  *value = {blob.Release().data, filled};
  return absl::OkStatus();
}

muster_code GetValue(const char* call, const char* category, const char* name,
                     bool wait, muster_bytes* value,
                     const muster_options* options) {
  Give(value, {});
  return OnKey(call, category, name, options, [&]() -> Action {
    return [wait, value](KeyClient& store, StoreRequest key) {
      key.set_wait(wait);
      return Read(store, std::move(key), value);
    };
  });
}

// One request, whose answer is yes or no.
Action Simple(StoreRequest::Operation operation, int* yes = nullptr,
              const std::function<void(StoreRequest&)>& complete = nullptr) {
  Give(yes, 0);
  return [=](KeyClient& store, StoreRequest key) {
    if (complete) complete(key);
    ASSIGN_OR_RETURN(const StoreReply reply,
                     store.Do(operation, std::move(key)));
    Give(yes, reply.yes() ? 1 : 0);
    return absl::OkStatus();
  };
}

// Takes a lock or a run-once. A caller that frees the work before seeing it end
// cannot know whether it got it, so freeing the work then releases it.
muster_code TakeTurn(const char* call, const char* name,
                     StoreRequest::Operation operation, bool wait, int* yes,
                     const muster_options* options) {
  Give(yes, 0);
  return WithOptions(call, options, [&](const CallOptions& checked) {
    ASSIGN_OR_RETURN(StoreRequest key, ReadKey(nullptr, name, checked));
    ASSIGN_OR_RETURN(const std::weak_ptr<Membership> job, CurrentMembership());
    key.set_wait(wait);
    const auto held = std::make_shared<bool>();
    RETURN_IF_ERROR(
        Start(checked, key, [=](KeyClient& store, StoreRequest signature) {
          ASSIGN_OR_RETURN(const StoreReply reply,
                           store.Do(operation, std::move(signature)));
          *held = reply.yes();
          Give(yes, reply.yes() ? 1 : 0);
          return absl::OkStatus();
        }));
    if (checked.work == nullptr) return absl::OkStatus();
    (*checked.work)->undo = [=] {
      if (!*held || job.expired()) return;
      Give(yes, 0);
      // The agent releases it even if the master does not answer in time.
      const muster_options briefly = {.size = sizeof briefly, .timeout_ms = 1};
      if (operation == StoreRequest::LOCK) {
        muster_store_unlock(key.name().c_str(), &briefly);
      } else {
        muster_store_once_end(key.name().c_str(), 0, &briefly);
      }
    };
    return absl::OkStatus();
  });
}

}  // namespace

// C linkage ignores the namespace.
extern "C" {

muster_code muster_store_set(const char* category, const char* name,
                             const muster_bytes* value,
                             const muster_options* options) {
  return OnKey(
      __func__, category, name, options, [&]() -> absl::StatusOr<Action> {
        ASSIGN_OR_RETURN(const std::string_view bytes, View("value", value));
        return [bytes](KeyClient& store, StoreRequest key) {
          return store.Set(std::move(key), bytes).status();
        };
      });
}

muster_code muster_store_create(const char* category, const char* name,
                                const muster_bytes* value,
                                const muster_options* options) {
  return OnKey(
      __func__, category, name, options, [&]() -> absl::StatusOr<Action> {
        ASSIGN_OR_RETURN(const std::string_view bytes, View("value", value));
        return [bytes](KeyClient& store, StoreRequest key) {
          return store.Create(std::move(key), bytes);
        };
      });
}

muster_code muster_store_compare_and_set(const char* category, const char* name,
                                         const muster_bytes* expected,
                                         const muster_bytes* value,
                                         int* was_set,
                                         const muster_options* options) {
  return OnKey(
      __func__, category, name, options, [&]() -> absl::StatusOr<Action> {
        Give(was_set, 0);
        std::optional<std::string_view> old;
        if (expected != nullptr) {
          ASSIGN_OR_RETURN(old, View("expected", expected));
        }
        ASSIGN_OR_RETURN(const std::string_view bytes, View("value", value));
        return [=](KeyClient& store, StoreRequest key) {
          ASSIGN_OR_RETURN(const bool done,
                           store.CompareAndSet(std::move(key), old, bytes));
          Give(was_set, done ? 1 : 0);
          return absl::OkStatus();
        };
      });
}

muster_code muster_store_get(const char* category, const char* name,
                             muster_bytes* value,
                             const muster_options* options) {
  return GetValue(__func__, category, name, /*wait=*/false, value, options);
}

muster_code muster_store_wait(const char* category, const char* name,
                              muster_bytes* value,
                              const muster_options* options) {
  return GetValue(__func__, category, name, /*wait=*/true, value, options);
}

muster_code muster_store_add(const char* category, const char* name,
                             int64_t amount, int64_t* sum,
                             const muster_options* options) {
  return OnKey(__func__, category, name, options, [&]() -> Action {
    return [=](KeyClient& store, StoreRequest key) {
      key.set_amount(amount);
      ASSIGN_OR_RETURN(const StoreReply reply,
                       store.Do(StoreRequest::ADD, std::move(key)));
      Give(sum, reply.number());
      return absl::OkStatus();
    };
  });
}

muster_code muster_store_delete(const char* category, const char* name,
                                int* existed, const muster_options* options) {
  return OnKey(__func__, category, name, options,
               [&] { return Simple(StoreRequest::DELETE, existed); });
}

muster_code muster_store_delete_prefix(const char* category, const char* prefix,
                                       size_t* deleted,
                                       const muster_options* options) {
  return OnKey(__func__, category, prefix, options, [&]() -> Action {
    return [deleted](KeyClient& store, StoreRequest key) {
      ASSIGN_OR_RETURN(const size_t count, store.DeletePrefix(std::move(key)));
      Give(deleted, count);
      return absl::OkStatus();
    };
  });
}

muster_code muster_store_list(const char* category, const char* prefix,
                              muster_bytes* names,
                              const muster_options* options) {
  Give(names, {});
  return OnKey(__func__, category, prefix, options, [&]() -> Action {
    return [names](KeyClient& store, StoreRequest key) {
      ASSIGN_OR_RETURN(const auto found, store.List(std::move(key)));
      if (names == nullptr) return absl::OkStatus();
      std::string joined;
      for (const std::string& name : found) joined.append(name).push_back('\0');
      ASSIGN_OR_RETURN(Blob blob, Allocate(joined.size()));
      CopyBytes(std::as_bytes(std::span(joined)), blob.bytes());
      *names = {blob.Release().data, joined.size()};
      return absl::OkStatus();
    };
  });
}

muster_code muster_store_barrier(const char* name, int ranks,
                                 const muster_options* options) {
  return OnKey(
      __func__, nullptr, name, options, [&]() -> absl::StatusOr<Action> {
        if (ranks < 0)
          return Invalid("ranks is %d, but must not be negative.", ranks);
        return Simple(StoreRequest::BARRIER, nullptr,
                      [ranks](StoreRequest& key) { key.set_ranks(ranks); });
      });
}

muster_code muster_store_once_begin(const char* name, int* chosen,
                                    const muster_options* options) {
  return TakeTurn(__func__, name, StoreRequest::ONCE_BEGIN, /*wait=*/true,
                  chosen, options);
}

muster_code muster_store_once_end(const char* name, int succeeded,
                                  const muster_options* options) {
  return OnKey(__func__, nullptr, name, options, [&] {
    return Simple(
        StoreRequest::ONCE_END, nullptr,
        [succeeded](StoreRequest& key) { key.set_succeeded(succeeded != 0); });
  });
}

muster_code muster_store_lock(const char* name, const muster_options* options) {
  return TakeTurn(__func__, name, StoreRequest::LOCK, /*wait=*/true, nullptr,
                  options);
}

muster_code muster_store_try_lock(const char* name, int* taken,
                                  const muster_options* options) {
  return TakeTurn(__func__, name, StoreRequest::LOCK, /*wait=*/false, taken,
                  options);
}

muster_code muster_store_unlock(const char* name,
                                const muster_options* options) {
  return OnKey(__func__, nullptr, name, options,
               [] { return Simple(StoreRequest::UNLOCK); });
}

}  // extern "C"

}  // namespace muster::worker
