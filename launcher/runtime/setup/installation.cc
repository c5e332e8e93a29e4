#include "launcher/runtime/setup/installation.h"

#include <fcntl.h>
#include <link.h>

#include <cstring>
#include <filesystem>
#include <span>

#include "absl/strings/escaping.h"
#include "absl/strings/str_cat.h"
#include "common/version.h"
#include "launcher/base/files.h"

namespace muster {
namespace {

namespace fs = std::filesystem;

constexpr char kCheckWorker[] = "libexec/muster/check-worker";

fs::path Prefix() { return OwnFile().parent_path().parent_path(); }

// Stops at the first object, which is the program.
int FindBuildId(dl_phdr_info* program, size_t /*size*/, void* id) {
  for (const auto& segment :
       std::span(program->dlpi_phdr, program->dlpi_phnum)) {
    if (segment.p_type != PT_NOTE) continue;
    const auto aligned = [&](size_t size) {
      return (size + segment.p_align - 1) / segment.p_align * segment.p_align;
    };
    const auto* notes =  // NOLINTNEXTLINE(performance-no-int-to-ptr)
        reinterpret_cast<const char*>(program->dlpi_addr + segment.p_vaddr);
    ElfW(Nhdr) note{};
    for (size_t at = 0; at + sizeof note <= segment.p_memsz;) {
      std::memcpy(&note, notes + at, sizeof note);
      at = aligned(at + sizeof note + note.n_namesz);
      if (note.n_type == NT_GNU_BUILD_ID) {
        static_cast<std::string*>(id)->assign(notes + at, note.n_descsz);
      }
      at = aligned(at + note.n_descsz);
    }
  }
  return 1;
}

}  // namespace

fs::path OwnFile() {
  std::error_code error;
  return fs::read_symlink("/proc/self/exe", error);
}

std::string PathAsCalled(const std::string& program,
                         const Environment& environment) {
  std::error_code error;
  const fs::path found = FindProgram(program, environment).value_or("");
  return fs::equivalent(found, "/proc/self/exe", error)
             ? fs::absolute(found, error)
             : OwnFile();
}

std::string BuildName() {
  std::string id;
  dl_iterate_phdr(FindBuildId, &id);
  return absl::StrCat(kVersion, "-", absl::BytesToHexString(id));
}

fs::path CheckWorkerFile() { return Prefix() / kCheckWorker; }

std::vector<InstalledFile> OpenOwnFiles() {
  std::vector<InstalledFile> files;
  const auto add = [&](const char* path, const fs::path& source) {
    UniqueFd fd(open(source.c_str(), O_RDONLY | O_CLOEXEC));
    const off_t size = lseek(fd.get(), 0, SEEK_END);
    if (size > 0) files.emplace_back(path, std::move(fd), size);
  };
  for (const char* path : {"lib/libmuster.so", kCheckWorker}) {
    add(path, Prefix() / path);
  }
  // A build from conda-forge brings its shared libraries.
  std::error_code error;
  for (const auto& file :
       fs::directory_iterator(Prefix() / "lib/muster", error)) {
    add(("lib/muster" / file.path().filename()).c_str(), file.path());
  }
  add("bin/muster", "/proc/self/exe");
  return files;
}

}  // namespace muster
