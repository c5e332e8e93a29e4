// What `muster check` has measured and found. Pure.
#ifndef WORKER_CHECK_REPORT_H_
#define WORKER_CHECK_REPORT_H_

#include <array>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "common/links/outliers.h"

namespace muster::check {

// That many rounds cover all pairs of up to 16 nodes.
inline constexpr size_t kMostLinkRounds = 15;

inline constexpr std::array<size_t, 3> kSizes = {1 << 10, 256 << 10, 8 << 20};

struct Node {
  std::string host;  // as a host file would have it
  std::string name;  // for messages; differs between the nodes of one host
  std::string address;
  uint32_t port = 0;  // of its LinkServer
  int workers = 0;
};

// One rank's GPU or CPU.
struct DeviceFigures {
  size_t node = 0;
  std::string name;  // "GPU 3" or "CPU"
  std::string model;
  // Why the test failed to run, through a fault of the device or otherwise.
  std::string problem;
  std::string why_untested;
  bool correct = true;
  double operations_per_second = 0;
};

// One operation at one size.
struct Trial {
  std::string operation;
  std::string backend;
  size_t bytes = 0;                 // one of kSizes, or 0 for a barrier
  std::chrono::nanoseconds time{};  // the median, without the first round
  bool correct = true;
};

struct DeviceFindings {
  // Ranks whose device is unusable, wrong or slow.
  std::vector<size_t> bad;
  std::map<std::string, double> median_by_model;
};

struct Report {
  bool on_gpus = false;
  std::vector<Node> nodes;
  std::vector<MeasuredLink> links;  // each pair at most once
  LinkFindings link_findings;
  std::vector<DeviceFigures> devices;  // by rank
  DeviceFindings device_findings;
  std::string why_no_trials;
  std::vector<Trial> trials;

  size_t WrongTrials() const;
  bool Passed() const;
};

// A device is slow only beside others of its model.
DeviceFindings FindBadDevices(const std::vector<DeviceFigures>& devices,
                              bool on_gpus);

// The link turned so that its worse direction is outwards.
MeasuredLink WorseWayOut(MeasuredLink link);

struct HostVerdict {
  std::string host;
  int workers = 0;
  std::string why_left_out;  // empty for a good host
};

// Each host once, in the order of the nodes. Leaves out those with a bad node
// or device, and one end of each bad link: the end that has more of them, or
// else the later. If a collective was wrong and no device is, none is good.
std::vector<HostVerdict> JudgeHosts(const Report& report);

}  // namespace muster::check

#endif  // WORKER_CHECK_REPORT_H_
