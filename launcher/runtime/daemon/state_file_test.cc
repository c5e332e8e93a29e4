#include "launcher/runtime/daemon/state_file.h"

#include <gtest/gtest.h>

#include <filesystem>
#include <map>
#include <memory>
#include <random>
#include <string>
#include <tuple>
#include <vector>

#include "absl/strings/str_cat.h"

namespace muster {
namespace {

using Name = std::tuple<uint64_t, Record::Kind, std::string>;
// The head, the body's size, and whether it lasts.
using Model = std::map<Name, std::tuple<std::string, size_t, bool>>;

void Note(uint64_t job, const Record& record, Model& model) {
  model[{job, record.kind, record.name}] = {record.head, record.body->size(),
                                            record.lasting};
}

void ApplyToModel(const Change& change, Model& model) {
  if (change.kind == Change::Kind::kWrite) {
    return Note(change.job, change.record, model);
  }
  std::erase_if(model, [&](const auto& entry) {
    const auto& [job, kind, name] = entry.first;
    if (job != change.job) return false;
    switch (change.kind) {
      case Change::Kind::kErase:
        return kind == change.record.kind && name == change.record.name;
      case Change::Kind::kEndGeneration:
        return !std::get<bool>(entry.second);
      case Change::Kind::kEndJob:
        return kind != Record::Kind::kJob;
      default:
        return true;
    }
  });
}

Change RandomChange(std::mt19937& random) {
  const auto draw = random() % 30;
  const size_t size = random() % 3 == 0 ? random() % (4 << 20) : random() % 99;
  return {.kind = draw < 23   ? Change::Kind::kWrite
                  : draw < 27 ? Change::Kind::kErase
                              : static_cast<Change::Kind>(draw - 25),
          .job = random() % 2,
          .record = {.kind = static_cast<Record::Kind>(1 + random() % 2),
                     .name = absl::StrCat(random() % 3),
                     .head = absl::StrCat(random()),
                     .body = std::make_shared<Value>(
                         Value::Of(std::string(size, 'x'))),
                     .lasting = random() % 2 == 0}};
}

TEST(StateFileTest, WhatIsDeletedStaysGoneWhereverASweepIsCutShort) {
  const std::string folder = testing::TempDir() + "/state";
  std::filesystem::remove_all(folder);
  std::mt19937 random(1);  // NOLINT: the same run every time
  Model model;
  int sweeps_cut_short = 0;
  for (int run = 0; run < 40; ++run) {
    const auto opened = StateFile::Open(folder);
    ASSERT_TRUE(opened.ok()) << opened.status();
    StateFile& file = **opened;
    const auto jobs = file.ReadAll();
    ASSERT_TRUE(jobs.ok()) << jobs.status();
    Model found;
    for (const auto& [job, records] : *jobs) {
      for (const Record& record : records) Note(job, record, found);
    }
    ASSERT_EQ(found, model) << "in run " << run;

    while (run % 5 == 0 && file.needs_sweep()) ASSERT_TRUE(file.Apply({}).ok());
    for (int batch = 0; batch < 2; ++batch) {
      std::vector<Change> changes;
      for (int i = 0; i < 6; ++i) {
        ApplyToModel(changes.emplace_back(RandomChange(random)), model);
      }
      ASSERT_TRUE(file.Apply(changes).ok());
    }
    sweeps_cut_short += file.needs_sweep() ? 1 : 0;
  }
  EXPECT_GT(sweeps_cut_short, 10);
}

}  // namespace
}  // namespace muster
