#include "launcher/frameworks/mpi.h"

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "launcher/frameworks/framework.h"

namespace muster {
namespace {

Environment Variables(const WorkerPlace& place) {
  using absl::StrCat;
  Environment variables = {
      {"PMI_FD", StrCat(kPmiFd)},
      {"PMI_RANK", StrCat(place.rank())},
      {"PMI_SIZE", StrCat(place.start.world_size())},
      {"MPI_LOCALRANKID", StrCat(place.local_rank)},
      {"MPI_LOCALNRANKS", StrCat(place.workers)},
  };
  // Else the ch3 device would go by the host name, which need not resolve.
  constexpr char kOwnAddress[] = "MPIR_CVAR_CH3_INTERFACE_HOSTNAME";
  if (!place.inherited.contains(kOwnAddress)) {
    variables[kOwnAddress] = place.start.address();
  }
  // Open MPI would quietly start as rank 0 of 1. Asked for a component that
  // does not exist, it fails in MPI_Init instead, and prints this name.
  if (place.start.world_size() > 1) {
    variables["OMPI_MCA_hook"] = "start_Open_MPI_with_mpirun_not_muster";
  }
  return variables;
}

// These lead to the server of whatever started muster.
constexpr const char* kHidden[] = {"PMI_", "PMIX_", "I_MPI_PMI"};

}  // namespace

const Framework kMpi = {.name = "mpi",
                        .variables = Variables,
                        .hidden_prefixes = kHidden,
                        .wants_layout = true,
                        .speaks_pmi = true};

void ExplainMpiFailure(const std::string& remark, proto::Failure& failure) {
  std::string& words = *failure.mutable_traceback();
  if (absl::StrContains(words, R"(--> Returned "Not found" (-13) instead)")) {
    words.clear();
    failure.set_start_error(absl::StrCat("it ", kOpenMpiRefusal));
  } else if (!remark.empty()) {
    absl::StrAppend(&words, words.empty() ? "" : "\n", "muster: this rank ",
                    remark);
  }
}

}  // namespace muster
