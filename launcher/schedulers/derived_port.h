#ifndef LAUNCHER_SCHEDULERS_DERIVED_PORT_H_
#define LAUNCHER_SCHEDULERS_DERIVED_PORT_H_

#include <cstdint>

namespace muster {

// A port on which nodes agree without a word, as they all know `number`. It is
// below those that Linux hands out by itself, and torchrun's defaults.
constexpr uint32_t DerivedPort(uint64_t number) {
  return 20000 + number % 9000;
}

}  // namespace muster

#endif  // LAUNCHER_SCHEDULERS_DERIVED_PORT_H_
