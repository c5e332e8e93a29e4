// The job's store, which its master keeps. Include muster/muster.h.
//
// A key is a `category` and a `name`, both UTF-8 of up to 1,024 bytes. With a
// NULL category it belongs to the plain store, and otherwise to the registry.
// Values are bytes, up to 1 GiB.
//
// A key lasts for the generation. Once it is written with options.lifetime set
// to MUSTER_FOR_JOB, it lasts until it is deleted or the job ends.
//
// The registry also works before init, on entries that the process holds; init
// then stores them. Places for results that are not wanted may be NULL.
#ifndef MUSTER_STORE_H_
#define MUSTER_STORE_H_

#include <stddef.h>
#include <stdint.h>

#include "muster/core.h"

#ifdef __cplusplus
extern "C" {
#endif

muster_code muster_store_set(const char* category, const char* name,
                             const muster_bytes* value,
                             const muster_options* options);

// Sets a key that does not exist, or returns MUSTER_ALREADY_EXISTS.
muster_code muster_store_create(const char* category, const char* name,
                                const muster_bytes* value,
                                const muster_options* options);

// Sets the key if its value is `expected`, or, for NULL, if it does not exist.
muster_code muster_store_compare_and_set(const char* category, const char* name,
                                         const muster_bytes* expected,
                                         const muster_bytes* value,
                                         int* was_set,
                                         const muster_options* options);

// Returns MUSTER_NOT_FOUND at once. Release `value` with muster_bytes_free().
muster_code muster_store_get(const char* category, const char* name,
                             muster_bytes* value,
                             const muster_options* options);

// As muster_store_get, but waits for the key until the deadline.
muster_code muster_store_wait(const char* category, const char* name,
                              muster_bytes* value,
                              const muster_options* options);

// Adds to a whole number in decimal text. A missing key counts as 0.
muster_code muster_store_add(const char* category, const char* name,
                             int64_t amount, int64_t* sum,
                             const muster_options* options);

// A missing key is no error.
muster_code muster_store_delete(const char* category, const char* name,
                                int* existed, const muster_options* options);
muster_code muster_store_delete_prefix(const char* category, const char* prefix,
                                       size_t* deleted,
                                       const muster_options* options);

// The names that start with `prefix`, sorted, each followed by a NUL. Release
// `names` with muster_bytes_free().
muster_code muster_store_list(const char* category, const char* prefix,
                              muster_bytes* names,
                              const muster_options* options);

// Barriers, run-once and locks each have names of their own, apart from keys.

// Returns once `ranks` different ranks have called it, or all of them for 0.
// The name can then be used again.
muster_code muster_store_barrier(const char* name, int ranks,
                                 const muster_options* options);

// Has one caller do a piece of work. That one gets `chosen` set to 1, and must
// call muster_store_once_end. The others wait until it has succeeded, and get
// 0. If it fails or dies, another is chosen. options.lifetime of the ending
// call says for how long success is remembered.
muster_code muster_store_once_begin(const char* name, int* chosen,
                                    const muster_options* options);
muster_code muster_store_once_end(const char* name, int succeeded,
                                  const muster_options* options);

// A lock belongs to the process that took it, until that unlocks it, finalizes
// or dies. Waiters are served in order. Only the owner can unlock.
muster_code muster_store_lock(const char* name, const muster_options* options);
muster_code muster_store_try_lock(const char* name, int* taken,
                                  const muster_options* options);
muster_code muster_store_unlock(const char* name,
                                const muster_options* options);

#ifdef __cplusplus
}
#endif

#endif  // MUSTER_STORE_H_
