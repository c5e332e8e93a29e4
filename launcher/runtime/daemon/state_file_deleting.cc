// A transaction goes through SQLite's log, even one that deletes: the file
// shrinks by moving pages into the gaps. So one transaction deletes only as
// much as the log has room for. For the rest it writes a tombstone, and later
// transactions sweep those rows away.
//
// A tombstone is a row whose kind is not above 0. It marks the matching rows
// with a lower rowid, which are those that were written before it.
#include <sqlite3.h>

#include <algorithm>

#include "common/status_macros.h"
#include "launcher/runtime/daemon/state_file.h"

namespace muster {
namespace {

// Deleting a row changes a page, however small the row is.
constexpr size_t kLeastCostOfRow = 4096;

}  // namespace

StateFile::Tombstone StateFile::TombstoneFor(const Change& change) {
  const auto job = static_cast<int64_t>(change.job);
  switch (change.kind) {
    case Change::Kind::kEndGeneration:
      return {job, 0, "generation"};
    case Change::Kind::kEndJob:
      return {job, 0, "contents"};
    case Change::Kind::kForgetJob:
      return {job, 0, "job"};
    default:
      return {job, -static_cast<int64_t>(change.record.kind),
              change.record.name};
  }
}

absl::StatusOr<std::vector<StateFile::Row>> StateFile::RowsUnder(
    const Tombstone& tombstone) {
  std::vector<Row> rows;
  const auto on_row = [&](sqlite3_stmt* row) {
    rows.push_back({sqlite3_column_int64(row, 0), sqlite3_column_int64(row, 1),
                    static_cast<size_t>(sqlite3_column_int64(row, 2))});
    return absl::OkStatus();
  };
  if (tombstone.kind < 0) {
    RETURN_IF_ERROR(
        Run("SELECT rowid, piece, length(data) FROM records WHERE job = ? AND "
            "kind = ? AND name = ?",
            {tombstone.job, -tombstone.kind, tombstone.name}, on_row));
  } else {
    const int64_t spared_kind = tombstone.name == "contents"
                                    ? static_cast<int64_t>(Record::Kind::kJob)
                                    : 0;
    RETURN_IF_ERROR(Run(
        "SELECT rowid, piece, length(data) FROM records WHERE job = ? AND "
        "kind > ? AND NOT (lasting AND ?)",
        {tombstone.job, spared_kind, int64_t{tombstone.name == "generation"}},
        on_row));
  }
  return rows;
}

absl::Status StateFile::Delete(const Change& change, int64_t pieces_to_come) {
  const Tombstone tombstone = TombstoneFor(change);
  ASSIGN_OR_RETURN(const std::vector<Row> rows, RowsUnder(tombstone));
  bool left_some = false;
  for (const Row& row : rows) {
    // A row that a new one replaces gives its pages to that one.
    if (row.piece < pieces_to_come || TakeBudget(row.size)) {
      RETURN_IF_ERROR(DeleteRow(row.id));
    } else {
      MarkUnswept(row);
      left_some = true;
    }
  }
  if (!left_some) return absl::OkStatus();
  RETURN_IF_ERROR(
      Run("INSERT OR REPLACE INTO records VALUES (?, ?, ?, 0, 1, -1, 0, x'')",
          {tombstone.job, tombstone.kind, tombstone.name}));
  tombstones_.push_back(sqlite3_last_insert_rowid(database_));
  return absl::OkStatus();
}

// From the end, where deleting moves the fewest pages.
absl::Status StateFile::Sweep() {
  while (!unswept_.empty()) {
    const auto [id, size] = *unswept_.rbegin();
    if (!TakeBudget(size)) return absl::OkStatus();
    RETURN_IF_ERROR(DeleteRow(id));
  }
  // In this order, no rowid that is still listed can be given out again.
  for (; !tombstones_.empty() && TakeBudget(0); tombstones_.pop_front()) {
    RETURN_IF_ERROR(DeleteRow(tombstones_.front()));
  }
  return absl::OkStatus();
}

bool StateFile::TakeBudget(size_t bytes) {
  if (budget_ == 0) return false;
  budget_ -= std::min(budget_, std::max(bytes, kLeastCostOfRow));
  return true;
}

absl::Status StateFile::DeleteRow(int64_t id) {
  if (const auto row = unswept_.extract(id)) unswept_bytes_ -= row.mapped();
  return Run("DELETE FROM records WHERE rowid = ?", {id});
}

void StateFile::MarkUnswept(const Row& row) {
  if (unswept_.emplace(row.id, row.size).second) unswept_bytes_ += row.size;
}

absl::Status StateFile::ReadTombstones() {
  unswept_.clear();
  unswept_bytes_ = 0;
  tombstones_.clear();
  return Run(
      "SELECT rowid, job, kind, name FROM records WHERE kind <= 0 ORDER BY "
      "+rowid",
      {}, [&](sqlite3_stmt* found) -> absl::Status {
        const int64_t id = sqlite3_column_int64(found, 0);
        tombstones_.push_back(id);
        ASSIGN_OR_RETURN(
            const std::vector<Row> rows,
            RowsUnder({sqlite3_column_int64(found, 1),
                       sqlite3_column_int64(found, 2), BytesAt(found, 3)}));
        for (const Row& row : rows) {
          if (row.id < id) MarkUnswept(row);
        }
        return absl::OkStatus();
      });
}

}  // namespace muster
