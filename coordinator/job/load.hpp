#pragma once

#include <filesystem>
#include <functional>
#include <string>
#include <vector>

#include "coordinator/job/job.hpp"
#include "coordinator/job/origins.hpp"

namespace baton::job {

struct LoadedJob {
  Job job;
  /// For Python: the file's keys, with durations in seconds, sizes in bytes and null for what is unset.
  /// It leaves out an absent model.quantization_config, and the built-in trainer's keys under a command.
  /// A service's has `served: true`.
  std::string json;
  /// For people: every default filled in, absolute paths, units kept. It loads as the same job.
  std::string yaml;
  Origins origins;
};

/// What Slurm has given the job.
struct Allotment {
  int nodes;
  int gpus_per_node;
};
/// Called only for `cluster.launcher: slurm`. It gives nothing outside an allocation.
using AskSlurm = std::function<std::optional<Allotment>()>;

/// Reads a job file and applies each "dotted.key=YAML" in order. Throws BadInput.
LoadedJob load_job(const std::filesystem::path& file, const std::vector<std::string>& overrides,
                   Purpose purpose = Purpose::run, const AskSlurm& ask_slurm = {});

}  // namespace baton::job
