// The little of libunwind that glog calls for the trace of a failed CHECK, on
// top of the compiler's unwinder. Debian's libunwind.a cannot go into a
// position-independent program, and the shared one and its liblzma take a
// millisecond to load.
#if __has_include(<libunwind.h>)

#define UNW_LOCAL_ONLY
#include <libunwind.h>
#include <unwind.h>

#include <array>
#include <cstddef>
#include <new>

namespace {

// What a cursor holds: all frames, taken at once, and its place among them.
struct Trace {
  std::array<unw_word_t, 64> addresses{};
  size_t size = 0;
  size_t place = 1;  // the first is unw_init_local's
};
static_assert(sizeof(Trace) <= sizeof(unw_cursor_t));

Trace& TraceOf(unw_cursor_t* cursor) {
  return *std::launder(reinterpret_cast<Trace*>(cursor));
}

_Unwind_Reason_Code AddFrame(_Unwind_Context* frame, void* argument) {
  Trace& trace = *static_cast<Trace*>(argument);
  const unw_word_t address = _Unwind_GetIP(frame);
  if (address == 0 || trace.size == trace.addresses.size()) {
    return _URC_END_OF_STACK;
  }
  trace.addresses[trace.size++] = address;
  return _URC_NO_REASON;
}

}  // namespace

// Elsewhere it is a macro.
#ifdef __x86_64__
int unw_tdep_getcontext(unw_context_t* /*context*/) { return 0; }
#endif

int unw_init_local(unw_cursor_t* cursor, unw_context_t* /*context*/) {
  _Unwind_Backtrace(AddFrame, new (cursor) Trace);
  return 0;
}

int unw_step(unw_cursor_t* cursor) {
  Trace& trace = TraceOf(cursor);
  return ++trace.place < trace.size ? 1 : 0;
}

int unw_get_reg(unw_cursor_t* cursor, unw_regnum_t name, unw_word_t* value) {
  const Trace& trace = TraceOf(cursor);
  if (name != UNW_REG_IP || trace.place >= trace.size) return -UNW_EBADREG;
  *value = trace.addresses[trace.place];
  return 0;
}

#endif
