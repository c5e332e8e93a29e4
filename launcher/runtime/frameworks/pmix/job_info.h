#ifndef LAUNCHER_RUNTIME_FRAMEWORKS_PMIX_JOB_INFO_H_
#define LAUNCHER_RUNTIME_FRAMEWORKS_PMIX_JOB_INFO_H_

#include <list>
#include <string>
#include <vector>

#include "launcher/runtime/frameworks/pmix/pmix_api.h"
#include "proto/pmix.pb.h"

namespace muster::pmix {

// Keys and values for the library. Owns what they point to.
class InfoList {
 public:
  void Add(const char* key, Type type, uint32_t number);
  void Add(const char* key, std::string text, Type type = Type::kString);
  void Add(const char* key, InfoList inner);

  Info* data() { return items_.data(); }
  size_t size() const { return items_.size(); }

 private:
  Info& Append(const char* key, Type type);

  std::vector<Info> items_;
  std::list<std::string> texts_;
  std::list<InfoList> inner_;
  std::list<Array> arrays_;
};

// For PMIx_server_init.
InfoList ServerInfo(const proto::PmixJob& job);

// For PMIx_server_register_nspace.
InfoList JobInfo(const proto::PmixJob& job);

}  // namespace muster::pmix

#endif  // LAUNCHER_RUNTIME_FRAMEWORKS_PMIX_JOB_INFO_H_
