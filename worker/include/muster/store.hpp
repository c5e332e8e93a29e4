// muster/store.h for C++. Include muster/muster.hpp.
//
//   muster::Store store;
//   if (muster::Rank() == 0) store.Set("seed", "42");
//   muster::Object seed = store.Wait("seed");
#ifndef MUSTER_STORE_HPP_
#define MUSTER_STORE_HPP_

#include <cstddef>
#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <ranges>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "muster/core.hpp"
#include "muster/objects.hpp"

namespace muster {
namespace internal {

// A value to store: text, a vector, a span or an Object.
struct Storable {
  // NOLINTBEGIN(google-explicit-constructor)
  template <Sendable T>
  Storable(const T& value) : bytes(View(value)) {}
  template <Sendable T>
  Storable(const T&& value)
      : bytes(View(value)), temporary(!std::ranges::borrowed_range<T>) {}
  Storable(const char* text) : Storable(std::string_view(text)) {}
  Storable(const Object& object) : Storable(object.view()) {}
  Storable(const Object&& object)
      : bytes(View(object.view())), temporary(true) {}
  // NOLINTEND(google-explicit-constructor)

  muster_bytes bytes;
  bool temporary = false;
};

// Refuses a name with a NUL, which C would cut short into another key's name.
inline const char* CName(const std::string& name) {
  if (name.find('\0') == std::string::npos) return name.c_str();
  throw Error(MUSTER_INVALID_ARGUMENT, "A name cannot have a NUL in it.");
}

// Returns false if `code` is `no`, and throws for any other error.
inline bool CheckUnless(muster_code no, muster_code code) {
  if (code != no) Check(code);
  return code != no;
}

}  // namespace internal

// The plain store. An object of this class holds no state.
class Store {
 public:
  Store() = default;

  // An asynchronous call copies a temporary, and borrows any other value.
  void Set(const std::string& name, internal::Storable value,
           const Options& options = {}) const {
    std::shared_ptr<std::string> copy;
    if (options.work != nullptr && value.temporary && value.bytes.size > 0) {
      copy = std::make_shared<std::string>(
          static_cast<const char*>(value.bytes.data), value.bytes.size);
      value.bytes.data = copy->data();
    }
    internal::Check(muster_store_set(category(), internal::CName(name),
                                     &value.bytes,
                                     internal::COptions(options, copy)));
  }

  // False if the key exists.
  bool Create(const std::string& name, internal::Storable value,
              const Options& options = {}) const {
    return internal::CheckUnless(
        MUSTER_ALREADY_EXISTS,
        muster_store_create(category(), internal::CName(name), &value.bytes,
                            Now(options)));
  }

  // False if the key is missing, or has another value.
  bool CompareAndSet(const std::string& name, internal::Storable expected,
                     internal::Storable value,
                     const Options& options = {}) const {
    int was_set = 0;
    internal::Check(muster_store_compare_and_set(
        category(), internal::CName(name), &expected.bytes, &value.bytes,
        &was_set, Now(options)));
    return was_set != 0;
  }

  std::optional<Object> Get(const std::string& name,
                            const Options& options = {}) const {
    Object value;
    if (internal::CheckUnless(
            MUSTER_NOT_FOUND,
            muster_store_get(category(), internal::CName(name),
                             value.place().get(), Now(options)))) {
      return value;
    }
    return std::nullopt;
  }

  Object Wait(const std::string& name, const Options& options = {}) const {
    Object value;
    internal::Check(muster_store_wait(
        category(), internal::CName(name), value.place().get(),
        internal::COptions(options, value.place())));
    return value;
  }

  bool Contains(const std::string& name, const Options& options = {}) const {
    return internal::CheckUnless(
        MUSTER_NOT_FOUND, muster_store_get(category(), internal::CName(name),
                                           nullptr, Now(options)));
  }

  // Returns the sum.
  std::int64_t Add(const std::string& name, std::int64_t amount,
                   const Options& options = {}) const {
    std::int64_t sum = 0;
    internal::Check(muster_store_add(category(), internal::CName(name), amount,
                                     &sum, Now(options)));
    return sum;
  }

  // Returns whether the key existed.
  bool Delete(const std::string& name, const Options& options = {}) const {
    int existed = 0;
    internal::Check(muster_store_delete(category(), internal::CName(name),
                                        &existed, Now(options)));
    return existed != 0;
  }

  // Returns how many there were.
  std::size_t DeletePrefix(const std::string& prefix,
                           const Options& options = {}) const {
    std::size_t deleted = 0;
    internal::Check(muster_store_delete_prefix(
        category(), internal::CName(prefix), &deleted, Now(options)));
    return deleted;
  }

  std::vector<std::string> List(const std::string& prefix = "",
                                const Options& options = {}) const {
    const Object joined;
    internal::Check(muster_store_list(category(), internal::CName(prefix),
                                      joined.place().get(), Now(options)));
    std::vector<std::string> names;
    for (std::string_view rest = joined.view(); !rest.empty();
         rest.remove_prefix(names.back().size() + 1)) {
      names.emplace_back(rest.substr(0, rest.find('\0')));
    }
    return names;
  }

 protected:
  explicit Store(std::string category) : category_(std::move(category)) {}

 private:
  static internal::COptions Now(const Options& options) {
    return internal::COptions(internal::Synchronous(options));
  }
  const char* category() const {
    return category_ ? internal::CName(*category_) : nullptr;
  }

  std::optional<std::string> category_;
};

// One category of the registry. It works before Init too.
class Registry : public Store {
 public:
  explicit Registry(std::string category) : Store(std::move(category)) {}

  void Register(const std::string& name, internal::Storable value,
                const Options& options = {}) const {
    Set(name, value, options);
  }

  bool Unregister(const std::string& name, const Options& options = {}) const {
    return Delete(name, options);
  }

  // The timeout is for each entry.
  std::map<std::string, Object> All(const Options& options = {}) const {
    std::map<std::string, Object> entries;
    for (const std::string& name : List("", options)) {
      if (auto value = Get(name, options))
        entries.emplace(name, *std::move(value));
    }
    return entries;
  }
};

// Waits for `ranks` ranks, or all of them for 0.
inline void NamedBarrier(const std::string& name, int ranks = 0,
                         const Options& options = {}) {
  internal::Check(muster_store_barrier(internal::CName(name), ranks,
                                       internal::COptions(options)));
}

// Has one caller in the job run `work`, and returns whether it was this one. An
// exception from `work` passes through, and another caller is chosen.
template <typename Function>
bool RunOnce(const std::string& name, Function&& work,
             const Options& options = {}) {
  const internal::COptions now(internal::Synchronous(options));
  int chosen = 0;
  internal::Check(muster_store_once_begin(internal::CName(name), &chosen, now));
  if (chosen == 0) return false;
  try {
    std::forward<Function>(work)();
  } catch (...) {
    muster_store_once_end(name.c_str(), 0, now);
    throw;
  }
  internal::Check(muster_store_once_end(name.c_str(), 1, now));
  return true;
}

// Holds a lock of the job for a scope.
class Lock {
 public:
  explicit Lock(const std::string& name, const Options& options = {})
      : name_(name) {
    internal::Check(
        muster_store_lock(internal::CName(name),
                          internal::COptions(internal::Synchronous(options))));
  }

  // Nullopt if the lock is taken.
  static std::optional<Lock> Try(const std::string& name,
                                 const Options& options = {}) {
    int taken = 0;
    internal::Check(muster_store_try_lock(
        internal::CName(name), &taken,
        internal::COptions(internal::Synchronous(options))));
    if (taken == 0) return std::nullopt;
    Lock lock;
    lock.name_ = name;
    return lock;
  }

  Lock(Lock&& other) noexcept : name_(std::exchange(other.name_, {})) {}
  Lock& operator=(Lock&& other) noexcept {
    std::swap(name_, other.name_);
    return *this;
  }
  ~Lock() {
    if (!name_.empty()) muster_store_unlock(name_.c_str(), nullptr);
  }

  // Unlocks early, and reports an error that the destructor could not.
  void Unlock(const Options& options = {}) {
    if (name_.empty()) return;
    internal::Check(muster_store_unlock(
        std::exchange(name_, {}).c_str(),
        internal::COptions(internal::Synchronous(options))));
  }

 private:
  Lock() = default;

  std::string name_;  // empty unless it is held
};

}  // namespace muster

#endif  // MUSTER_STORE_HPP_
