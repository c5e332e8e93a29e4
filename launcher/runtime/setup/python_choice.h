#ifndef LAUNCHER_RUNTIME_SETUP_PYTHON_CHOICE_H_
#define LAUNCHER_RUNTIME_SETUP_PYTHON_CHOICE_H_

#include <string>

#include "common/environment.h"

namespace muster {

// The Python for a script: $PYTHON_EXEC, else one beside this binary, else that
// of the active environment, else PATH's. `invoked_as` is argv[0].
std::string ChoosePython(const std::string& invoked_as,
                         const Environment& environment);

}  // namespace muster

#endif  // LAUNCHER_RUNTIME_SETUP_PYTHON_CHOICE_H_
