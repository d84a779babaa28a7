#include "coordinator/core/host_plan.hpp"

#include <fmt/core.h>

namespace baton::core {
namespace {

bool streams(const job::LoadedJob& loaded, bool on_gpus) {
  const job::Cluster& cluster = loaded.job.cluster;
  if (cluster.transport == job::Transport::nccl && !on_gpus) {
    throw loaded.origins.blame("cluster.transport",
                               "nccl needs GPUs, and the devices are CPU slots. Use stream");
  }
  // Only mirrors can give a newcomer the weights between two updates.
  return cluster.transport == job::Transport::automatic ? !on_gpus || cluster.spare_devices > 0
                                                        : cluster.transport == job::Transport::stream;
}

void require_even_blocks(const job::LoadedJob& loaded, const Placement& placement, int hosts) {
  const int launched = placement.devices - placement.spare_devices;
  if (launched % hosts != 0) {
    throw loaded.origins.blame(
        "cluster.devices",
        fmt::format(
            "is {}, and the allocation has {} nodes, each of which gets as many. Give a multiple of {}, "
            "or ask Slurm for other nodes",
            launched, hosts, hosts));
  }
  if (hosts > 1 && placement.servers && (launched / hosts) % placement.engine_ranks != 0) {
    throw loaded.origins.blame(
        "engine.parallel.ranks",
        fmt::format("a server must lie on one node, and a node has {} devices. Give a size that divides that",
                    launched / hosts));
  }
}

}  // namespace

void spread_over_hosts(const job::LoadedJob& loaded, const Machine& machine, Plan& plan) {
  const job::Cluster& cluster = loaded.job.cluster;
  Placement& placement = plan.placement;
  placement.streams = streams(loaded, plan.hardware.on_gpus);
  require_even_blocks(loaded, placement, machine.hosts);
  for (int device = 0, launched = 0; device < placement.devices; ++device) {
    if (cluster.launcher == job::Launcher::external || placement.is_spare(device)) {
      // Whoever starts its keeper shows it its own GPUs.
      const bool spanned = placement.servers && device < placement.engine_devices;
      plan.hardware.ordinals.push_back(spanned ? placement.engine_rank_on(device) : 0);
    } else {
      plan.hardware.ordinals.push_back(launched++ % devices_per_host(cluster, machine) /
                                       plan.hardware.devices_per_gpu);
    }
  }
}

}  // namespace baton::core
