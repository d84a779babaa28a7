#pragma once

#include <cstdint>
#include <filesystem>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "coordinator/job/load.hpp"

namespace baton::core {

struct Machine {
  int cores;
  std::uint64_t memory;
  bool built_with_cuda;
  std::string python;
  /// The job's private folder for sockets.
  std::filesystem::path sockets;
  /// The nodes that the launched devices are dealt to. The figures above are then the least of any.
  int hosts = 1;
  /// False where the devices are on hosts that nobody has looked at.
  bool has_the_devices = true;
};

inline constexpr std::string_view kNoToolkit =
    "this build has no GPU path. Install the CUDA toolkit, 12.8 or later, and run scripts/setup again";

/// What a job's devices are. A plan's may be more than the machine has.
struct Hardware {
  bool on_gpus;
  int devices_per_gpu;
  /// What each device may hold.
  std::uint64_t budget;
  /// Where that comes from, for people.
  std::string budget_source;
  /// Each device's GPU on its own host. Empty where all are on this machine.
  std::vector<int> ordinals;

  std::string name_of(int device) const;
};

/// Of those that are launched.
int devices_per_host(const job::Cluster& cluster, const Machine& machine);

Hardware choose_hardware(const job::Cluster& cluster, std::span<const std::uint64_t> gpu_memory,
                         const Machine& machine);

/// Throws job::BadInput if the machine lacks the GPUs that were chosen.
void require_gpus(const job::LoadedJob& loaded, const Hardware& hardware, std::size_t gpus,
                  const Machine& machine);

}  // namespace baton::core
