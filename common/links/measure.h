#ifndef COMMON_LINKS_MEASURE_H_
#define COMMON_LINKS_MEASURE_H_

#include <cstddef>
#include <cstdint>
#include <string>

#include "absl/time/time.h"
#include "common/links/figures.h"  // IWYU pragma: export

namespace muster {

// Measures the link to a LinkServer, one direction after the other. Sends at
// most `bytes` each way; 4 MiB or more show loss reliably. Blocks for at most
// `limit`, and for tens of milliseconds on a good link. A link that is too slow
// for that gets the figures of what arrived. `host` may be a name, but `limit`
// does not bound its look-up. Thread-safe.
LinkFigures MeasureLink(const std::string& host, uint32_t port, uint64_t key,
                        size_t bytes, absl::Duration limit);

}  // namespace muster

#endif  // COMMON_LINKS_MEASURE_H_
