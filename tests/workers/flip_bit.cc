// Preloaded into a worker, flips the last bit of what rank 1 gets from the
// operation that $FLIP_BIT_IN names. Host memory only.
#include <dlfcn.h>

#include <cstdlib>
#include <string_view>

#include "muster/muster.h"

namespace {

// Looks up the library's function late: the launcher is preloaded too, and
// lacks it.
template <typename Function>
Function* Real(const char* name) {
  return reinterpret_cast<Function*>(dlsym(RTLD_NEXT, name));
}

// Leaves small results alone: with those the ranks compare notes.
void Flip(std::string_view operation, const void* data, size_t size) {
  const char* chosen = std::getenv("FLIP_BIT_IN");
  if (chosen == nullptr || operation != chosen) return;
  if (Real<int()>("muster_rank")() != 1 || size < 1 << 20) return;
  static_cast<char*>(const_cast<void*>(data))[size - 1] ^= 1;
}

constexpr size_t kElementSize = 4;

}  // namespace

muster_code muster_all_reduce(muster_group group, const muster_buffer* input,
                              const muster_buffer* output, muster_op op,
                              const muster_options* options) {
  const muster_code code = Real<decltype(muster_all_reduce)>(__func__)(
      group, input, output, op, options);
  Flip("all-reduce", output->data, output->count * kElementSize);
  return code;
}

muster_code muster_broadcast(muster_group group, const muster_buffer* buffer,
                             int src, const muster_options* options) {
  const muster_code code =
      Real<decltype(muster_broadcast)>(__func__)(group, buffer, src, options);
  Flip("broadcast", buffer->data, buffer->count * kElementSize);
  return code;
}

muster_code muster_scatter(muster_group group, const muster_buffer* inputs,
                           size_t count, const muster_buffer* output, int src,
                           const muster_options* options) {
  const muster_code code = Real<decltype(muster_scatter)>(__func__)(
      group, inputs, count, output, src, options);
  Flip("scatter", output->data, output->count * kElementSize);
  return code;
}

muster_code muster_scatter_object(muster_group group,
                                  const muster_bytes* objects, size_t count,
                                  muster_bytes* result, int src,
                                  muster_memory via,
                                  const muster_options* options) {
  const muster_code code = Real<decltype(muster_scatter_object)>(__func__)(
      group, objects, count, result, src, via, options);
  Flip("object scatter", result->data, result->size);
  return code;
}
