#ifndef LAUNCHER_RUNTIME_SECURITY_OWNED_H_
#define LAUNCHER_RUNTIME_SECURITY_OWNED_H_

#include <memory>

namespace muster {

template <auto Free>
struct Freer {
  void operator()(auto* object) const { Free(object); }
};

// Owns one of OpenSSL's objects.
template <typename T, auto Free>
using Owned = std::unique_ptr<T, Freer<Free>>;

}  // namespace muster

#endif  // LAUNCHER_RUNTIME_SECURITY_OWNED_H_
