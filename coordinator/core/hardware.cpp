#include "coordinator/core/hardware.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "weights/box.hpp"

namespace baton::core {
namespace {

/// The rest of a device is left for activations, which Baton does not account for.
constexpr std::uint64_t kDefaultBudgetPercent = 80;

}  // namespace

std::string Hardware::name_of(int device) const {
  return on_gpus ? fmt::format("cuda:{}", ordinals.empty() ? device / devices_per_gpu : ordinals[device])
                 : "cpu";
}

int devices_per_host(const job::Cluster& cluster, const Machine& machine) {
  return static_cast<int>(weights::ceil_div(cluster.devices - cluster.spare_devices, machine.hosts));
}

Hardware choose_hardware(const job::Cluster& cluster, std::span<const std::uint64_t> gpu_memory,
                         const Machine& machine) {
  const bool has_gpus = !gpu_memory.empty() && machine.built_with_cuda;
  const bool on_gpus =
      cluster.device == job::DeviceKind::cuda || (cluster.device == job::DeviceKind::automatic && has_gpus);
  const int devices = devices_per_host(cluster, machine);
  const int per_gpu = std::min(devices, cluster.devices_per_gpu);
  if (cluster.memory) {
    return {on_gpus, per_gpu, *cluster.memory, "cluster.memory"};
  }
  const auto share_of = [&](std::string_view what, std::uint64_t memory, int sharers) -> Hardware {
    return {on_gpus, per_gpu, memory / sharers * kDefaultBudgetPercent / 100,
            fmt::format("{}% of {} {}{}", kDefaultBudgetPercent,
                        machine.hosts > 1 ? "a node's" : "this machine's", what,
                        sharers > 1 ? fmt::format(", shared by {} devices", sharers) : "")};
  };
  if (!on_gpus || gpu_memory.empty()) {
    return share_of("host memory", machine.memory, devices);
  }
  const std::size_t used = std::min(gpu_memory.size(), weights::ceil_div(devices, per_gpu));
  return share_of("smallest GPU", std::ranges::min(gpu_memory.first(used)), per_gpu);
}

void require_gpus(const job::LoadedJob& loaded, const Hardware& hardware, std::size_t gpus,
                  const Machine& machine) {
  if (!hardware.on_gpus || !machine.has_the_devices) {
    return;
  }
  if (!machine.built_with_cuda) {
    throw loaded.origins.blame("cluster.device", kNoToolkit);
  }
  if (gpus == 0) {
    throw loaded.origins.blame(
        "cluster.device", "no GPU is visible. Check the driver and CUDA_VISIBLE_DEVICES, or use device: cpu");
  }
  if (const auto needed =
          weights::ceil_div(devices_per_host(loaded.job.cluster, machine), hardware.devices_per_gpu);
      gpus < needed) {
    throw loaded.origins.blame(
        "cluster.devices", fmt::format("the job needs {} GPUs{} and sees {}. Check CUDA_VISIBLE_DEVICES, ask "
                                       "for fewer, or use device: cpu",
                                       needed, machine.hosts > 1 ? " on each node" : "", gpus));
  }
}

}  // namespace baton::core
