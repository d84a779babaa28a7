#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "coordinator/core/leases.hpp"
#include "coordinator/job/load.hpp"
#include "protocol/messages.hpp"

namespace baton::core {

struct Machine {
  int cores;
  std::uint64_t memory;
  std::string python;
  /// The job's private folder for sockets.
  std::filesystem::path sockets;
};

/// A job with every "auto" decided, now that its model and its machine are known.
struct Setup {
  job::Job job;
  /// What the trainer on each device is told, less the device's name. The same goes for `start`.
  protocol::Welcome welcome;
  protocol::Start start;
  std::vector<std::string> devices;
  protocol::Sampling sampling;
  bool offload;
  Footprint footprint;
  std::uint64_t budget;
  /// What was decided, in lines for people.
  std::vector<std::string> summary;
};

/// Throws job::BadInput for a job that cannot run on this model or machine.
Setup make_setup(const job::LoadedJob& loaded, const protocol::Prepared& prepared, const Machine& machine);

std::filesystem::path final_model_folder(const job::Job& job);

}  // namespace baton::core
