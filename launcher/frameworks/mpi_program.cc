#include "launcher/frameworks/mpi_program.h"

#include <fcntl.h>
#include <link.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cstring>
#include <initializer_list>
#include <vector>

#include "absl/strings/match.h"
#include "common/unique_fd.h"

namespace muster {
namespace {

constexpr size_t kMaxNameBytes = size_t{8} << 20;

// Empty unless the file has that many.
template <typename T>
std::vector<T> ReadArray(int fd, size_t offset, size_t count) {
  std::vector<T> array(count);
  const ssize_t size =
      pread(fd, array.data(), count * sizeof(T), static_cast<off_t>(offset));
  if (static_cast<size_t>(size) != count * sizeof(T)) array.clear();
  return array;
}

// The names of its libraries and dynamic symbols, each followed by a zero.
std::vector<char> DynamicNames(int fd) {
  const auto header = ReadArray<ElfW(Ehdr)>(fd, 0, 1);
  if (header.empty() || std::memcmp(header[0].e_ident, ELFMAG, SELFMAG) != 0) {
    return {};
  }
  const auto sections =
      ReadArray<ElfW(Shdr)>(fd, header[0].e_shoff, header[0].e_shnum);
  for (const auto& section : sections) {
    if (section.sh_type != SHT_DYNSYM || section.sh_link >= sections.size()) {
      continue;
    }
    const auto& names = sections[section.sh_link];
    return ReadArray<char>(fd, names.sh_offset,
                           std::min<size_t>(names.sh_size, kMaxNameBytes));
  }
  return {};
}

}  // namespace

Mpi MpiOfProgram(const std::string& path) {
  struct stat status{};
  if (stat(path.c_str(), &status) != 0 || !S_ISREG(status.st_mode) ||
      access(path.c_str(), X_OK) != 0) {
    return Mpi::kNone;
  }
  const UniqueFd fd(open(path.c_str(), O_RDONLY | O_CLOEXEC));
  const std::vector<char> names = DynamicNames(fd.get());
  const auto has_any = [&](std::initializer_list<const char*> parts) {
    return std::ranges::any_of(parts, [&](const char* part) {
      return absl::StrContains({names.data(), names.size()}, part);
    });
  };
  if (!has_any({"MPI_Init", "mpi_init_"})) return Mpi::kNone;
  return has_any({"ompi_mpi_", "libmpi.so.40", "libmpi_mpifh", "libmpi_usempi"})
             ? Mpi::kOpenMpi
             : Mpi::kOther;
}

}  // namespace muster
