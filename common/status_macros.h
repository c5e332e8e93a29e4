#ifndef COMMON_STATUS_MACROS_H_
#define COMMON_STATUS_MACROS_H_

#include <utility>

#include "absl/status/status.h"
#include "absl/status/statusor.h"

#define RETURN_IF_ERROR(expression)                                   \
  do {                                                                \
    if (absl::Status macro_status = (expression); !macro_status.ok()) \
      return macro_status;                                            \
  } while (false)

// ASSIGN_OR_RETURN(int port, ParsePort(text));
#define ASSIGN_OR_RETURN(target, expression) \
  MUSTER_ASSIGN_OR_RETURN(MUSTER_JOIN(status_or_, __LINE__), target, expression)

// NOLINTBEGIN(bugprone-macro-parentheses): `target` may be a declaration.
#define MUSTER_ASSIGN_OR_RETURN(result, target, expression) \
  auto result = (expression);                               \
  if (!result.ok()) return result.status();                 \
  target = *std::move(result)
// NOLINTEND(bugprone-macro-parentheses)
#define MUSTER_JOIN(a, b) MUSTER_JOIN_EXPANDED(a, b)
#define MUSTER_JOIN_EXPANDED(a, b) a##b

#endif  // COMMON_STATUS_MACROS_H_
