// Preloaded into a worker, flips the last bit of what rank 1 gets from each
// operation in the comma-separated $FLIP_BIT_IN. Host memory and float32 only.
// For "arithmetic", that rank's CPU rounds the wrong way.
#include <dlfcn.h>

#include <cfenv>
#include <cstdlib>
#include <string>

#include "muster/muster.h"

namespace {

// Looks up the library's function late: the launcher is preloaded too, and
// lacks it.
template <typename Function>
Function* Real(const char* name) {
  return reinterpret_cast<Function*>(dlsym(RTLD_NEXT, name));
}

#define REAL(name) Real<decltype(name)>(#name)

// Leaves small results alone: with those the ranks compare notes.
muster_code Flip(muster_code code, const std::string& operation,
                 const muster_bytes* result) {
  const char* chosen = std::getenv("FLIP_BIT_IN");
  if (chosen != nullptr && result != nullptr && result->size >= 1 << 20 &&
      REAL(muster_rank)() == 1 &&
      ("," + std::string(chosen) + ",").find("," + operation + ",") !=
          std::string::npos) {
    static_cast<char*>(const_cast<void*>(result->data))[result->size - 1] ^= 1;
  }
  return code;
}

muster_code Flip(muster_code code, const std::string& operation,
                 const muster_buffer* output) {
  const muster_bytes result = {output->data, output->count * sizeof(float)};
  return Flip(code, operation, &result);
}

}  // namespace

muster_code muster_init(const muster_options* options) {
  const muster_code code = REAL(muster_init)(options);
  const char* chosen = std::getenv("FLIP_BIT_IN");
  if (chosen != nullptr && std::string(chosen) == "arithmetic" &&
      REAL(muster_rank)() == 1) {
    std::fesetround(FE_UPWARD);
  }
  return code;
}

muster_code muster_all_reduce(muster_group group, const muster_buffer* input,
                              const muster_buffer* output, muster_op op,
                              const muster_options* options) {
  return Flip(REAL(muster_all_reduce)(group, input, output, op, options),
              "all-reduce", output);
}

muster_code muster_reduce(muster_group group, const muster_buffer* input,
                          const muster_buffer* output, muster_op op, int dst,
                          const muster_options* options) {
  return Flip(REAL(muster_reduce)(group, input, output, op, dst, options),
              "reduce", output);
}

muster_code muster_broadcast(muster_group group, const muster_buffer* buffer,
                             int src, const muster_options* options) {
  return Flip(REAL(muster_broadcast)(group, buffer, src, options), "broadcast",
              buffer);
}

muster_code muster_all_gather(muster_group group, const muster_buffer* input,
                              const muster_buffer* outputs, size_t count,
                              const muster_options* options) {
  return Flip(REAL(muster_all_gather)(group, input, outputs, count, options),
              "all-gather", outputs);
}

muster_code muster_gather(muster_group group, const muster_buffer* input,
                          const muster_buffer* outputs, size_t count, int dst,
                          const muster_options* options) {
  return Flip(REAL(muster_gather)(group, input, outputs, count, dst, options),
              "gather", outputs);
}

muster_code muster_scatter(muster_group group, const muster_buffer* inputs,
                           size_t count, const muster_buffer* output, int src,
                           const muster_options* options) {
  return Flip(REAL(muster_scatter)(group, inputs, count, output, src, options),
              "scatter", output);
}

muster_code muster_reduce_scatter(muster_group group,
                                  const muster_buffer* inputs, size_t count,
                                  const muster_buffer* output, muster_op op,
                                  const muster_options* options) {
  return Flip(
      REAL(muster_reduce_scatter)(group, inputs, count, output, op, options),
      "reduce-scatter", output);
}

muster_code muster_all_to_all(muster_group group, const muster_buffer* inputs,
                              size_t input_count, const muster_buffer* outputs,
                              size_t output_count,
                              const muster_options* options) {
  return Flip(REAL(muster_all_to_all)(group, inputs, input_count, outputs,
                                      output_count, options),
              "all-to-all", outputs);
}

muster_code muster_receive(const muster_buffer* output, int src,
                           const muster_options* options) {
  return Flip(REAL(muster_receive)(output, src, options), "send/receive",
              output);
}

muster_code muster_broadcast_object(muster_group group,
                                    const muster_bytes* object,
                                    muster_bytes* result, int src,
                                    muster_memory via,
                                    const muster_options* options) {
  return Flip(
      REAL(muster_broadcast_object)(group, object, result, src, via, options),
      "object broadcast", result);
}

muster_code muster_all_gather_object(muster_group group,
                                     const muster_bytes* object,
                                     muster_bytes* results, size_t count,
                                     muster_memory via,
                                     const muster_options* options) {
  return Flip(REAL(muster_all_gather_object)(group, object, results, count, via,
                                             options),
              "object all-gather", results);
}

muster_code muster_gather_object(muster_group group, const muster_bytes* object,
                                 muster_bytes* results, size_t count, int dst,
                                 muster_memory via,
                                 const muster_options* options) {
  return Flip(REAL(muster_gather_object)(group, object, results, count, dst,
                                         via, options),
              "object gather", results);
}

muster_code muster_scatter_object(muster_group group,
                                  const muster_bytes* objects, size_t count,
                                  muster_bytes* result, int src,
                                  muster_memory via,
                                  const muster_options* options) {
  return Flip(REAL(muster_scatter_object)(group, objects, count, result, src,
                                          via, options),
              "object scatter", result);
}
