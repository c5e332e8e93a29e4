#ifndef TESTS_DOUBLE_EXPORT_H_
#define TESTS_DOUBLE_EXPORT_H_

// Exports the function `Name` as the symbol `prefixName`, with the type that
// worker/nccl/abi declares, if `present` is true when dlsym asks for it.
#define DOUBLE_EXPORT(prefix, Name, present)                              \
  extern "C" {                                                            \
  prefix::Name##Fn* Resolve_##prefix##Name() {                            \
    return (present) && GetSettings().missing_symbol != #prefix #Name     \
               ? &(Name)                                                  \
               : nullptr;                                                 \
  }                                                                       \
  [[gnu::ifunc("Resolve_" #prefix #Name)]] prefix::Name##Fn prefix##Name; \
  }

#endif  // TESTS_DOUBLE_EXPORT_H_
