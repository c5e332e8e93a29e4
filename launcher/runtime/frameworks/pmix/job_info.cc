#include "launcher/runtime/frameworks/pmix/job_info.h"

#include <string_view>
#include <utility>

#include "absl/strings/str_join.h"

namespace muster::pmix {

Info& InfoList::Append(const char* key, Type type) {
  Info& info = items_.emplace_back();
  std::string_view(key).copy(info.key, sizeof info.key - 1);
  info.value.type = type;
  return info;
}

void InfoList::Add(const char* key, Type type, uint32_t number) {
  auto& value = Append(key, type).value;
  if (type == Type::kBool) {
    value.flag = number != 0;
  } else if (type == Type::kUint16) {
    value.uint16 = number;
  } else {
    value.uint32 = number;
  }
}

void InfoList::Add(const char* key, std::string text, Type type) {
  const std::string& kept = texts_.emplace_back(std::move(text));
  Append(key, type).value.text = {kept.c_str(), kept.size() + 1};
}

void InfoList::Add(const char* key, InfoList inner) {
  InfoList& kept = inner_.emplace_back(std::move(inner));
  Append(key, Type::kArray).value.array =
      &arrays_.emplace_back(Array{Type::kInfo, kept.size(), kept.data()});
}

InfoList ServerInfo(const proto::PmixJob& job) {
  InfoList info;
  info.Add("pmix.srv.nspace", "muster");
  info.Add("pmix.srv.rank", Type::kRank, 0);
  info.Add("pmix.hname", job.hosts(static_cast<int>(job.own_host())).name());
  if (!job.folder().empty()) {
    info.Add("pmix.srvr.tmpdir", job.folder());
    info.Add("pmix.sys.tmpdir", job.folder());
  }
  return info;
}

InfoList JobInfo(const proto::PmixJob& job) {
  std::vector<std::string> names;
  std::vector<std::string> ranks;
  uint32_t size = 0;
  for (const auto& host : job.hosts()) {
    names.push_back(host.name());
    ranks.push_back(absl::StrJoin(host.ranks(), ","));
    size += host.ranks_size();
  }
  InfoList info;
  info.Add("pmix.jobid", job.name());
  info.Add("pmix.job.size", Type::kUint32, size);
  info.Add("pmix.univ.size", Type::kUint32, size);
  info.Add("pmix.max.size", Type::kUint32, size);
  info.Add("pmix.job.napps", Type::kUint32, 1);
  info.Add("pmix.appnum", Type::kUint32, 0);
  // From these two maps, the library derives each rank's host and neighbours.
  info.Add("pmix.nmap", absl::StrJoin(names, ","));
  info.Add("pmix.pmap", absl::StrJoin(ranks, ";"));
  if (!job.folder().empty()) {
    info.Add("pmix.tmpdir", job.folder());
    info.Add("pmix.nsdir", job.folder());
    info.Add("pmix.tdir.rmclean", Type::kBool, 1);
  }
  if (job.others_absent()) {
    // Open MPI starts only if rank 0 has chosen the same messaging layer as
    // itself. This is the one for shared memory and TCP.
    InfoList first;
    first.Add("pmix.rank", Type::kRank, 0);
    first.Add("pml.base.2.0", "ob1", Type::kBytes);
    info.Add("pmix.pdata", std::move(first));
    // Once it is given data for any rank, libpmix no longer derives these.
    InfoList own;
    own.Add("pmix.rank", Type::kRank, job.hosts(0).ranks(0));
    own.Add("pmix.lrank", Type::kUint16, 0);
    own.Add("pmix.nrank", Type::kUint16, 0);
    own.Add("pmix.nodeid", Type::kUint32, 0);
    info.Add("pmix.pdata", std::move(own));
  }
  return info;
}

}  // namespace muster::pmix
