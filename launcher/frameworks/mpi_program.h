#ifndef LAUNCHER_FRAMEWORKS_MPI_PROGRAM_H_
#define LAUNCHER_FRAMEWORKS_MPI_PROGRAM_H_

#include <string>

namespace muster {

enum class Mpi { kNone, kOpenMpi, kOther };

// Whose MPI_Init the executable at `path` calls, going by the names that it
// gives the dynamic linker. kNone for any other file, or none.
Mpi MpiOfProgram(const std::string& path);

}  // namespace muster

#endif  // LAUNCHER_FRAMEWORKS_MPI_PROGRAM_H_
