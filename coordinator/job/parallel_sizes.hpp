#pragma once

#include <array>
#include <string_view>

#include "coordinator/job/resolve.hpp"

// Defaults that follow from other keys. One that follows from a refused key stays unset.
namespace baton::job {

/// The keys of engine.parallel that divide its ranks.
inline constexpr auto kParallelSizes =
    std::to_array<std::string_view>({"tp", "ep", "mlp_tp", "o_proj_tp", "lm_head_tp", "embedding_tp"});

void fill_parallel_sizes(Resolved& job);

/// Sets cluster.devices to one engine's ranks, and where the trainer is apart adds its devices.
void fit_cluster_to_one_engine(Resolved& job);

}  // namespace baton::job
