#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "coordinator/core/leases.hpp"
#include "coordinator/core/placement.hpp"
#include "coordinator/job/load.hpp"
#include "protocol/messages.hpp"

namespace baton::core {

struct Machine {
  int cores;
  std::uint64_t memory;
  bool built_with_cuda;
  std::string python;
  /// The job's private folder for sockets.
  std::filesystem::path sockets;
};

/// A job with every "auto" decided, now that its model and its machine are known.
struct Setup {
  job::Job job;
  Placement placement;
  /// What all trainers are told, and all workers, less what differs by device.
  protocol::Welcome welcome;
  protocol::Start start;
  std::vector<std::string> devices;
  bool shares_gpus;
  protocol::Sampling sampling;
  bool offload;
  Footprint footprint;
  std::uint64_t budget;
  /// What was decided, in lines for people.
  std::vector<std::string> summary;
};

/// Throws job::BadInput for a job that cannot run on this model or machine.
Setup make_setup(const job::LoadedJob& loaded, const protocol::Prepared& prepared, const Machine& machine);

protocol::Start start_for(const Setup& setup, int device);

std::filesystem::path final_model_folder(const job::Job& job);

}  // namespace baton::core
