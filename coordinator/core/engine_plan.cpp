#include "coordinator/core/engine_plan.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "weights/working_memory.hpp"

namespace baton::core {
namespace {

kernels::Layout choose_layout(const job::Engine& engine, const Model& model,
                              const weights::Parallel& parallel) {
  using enum kernels::Layout;
  const std::string& wanted = engine.moe_layout;
  if (engine.server) {
    // It takes tensors as a checkpoint has them, and lays them out itself.
    return canonical;
  }
  if (wanted == "prefer_blocked") {
    // Every rank's experts have one shape.
    return weights::layout_obstacle({model.manifest, parallel, 0}, model.config, blocked) ? canonical
                                                                                          : blocked;
  }
  // The torch engine computes fastest from the form that needs no turning.
  return wanted == "auto" ? canonical : kernels::parse_layout(wanted).value();
}

void note_cuts(EnginePlan& plan, const weights::Shard& shard) {
  for (const weights::HeldParameter& held : shard.parameters()) {
    if (held.cut) {
      for (const std::string& name : held.names) {
        note_module(plan.cuts[held.cut->group], name);
      }
    }
  }
}

/// One worker assembles whole tensors, and the server's ranks cut them for themselves.
void route_through_windows(EnginePlan& plan, const Model& model, std::uint64_t bucket_bytes) {
  const auto whole = weights::Shard::in_windows(model.manifest, weights::window_bytes(bucket_bytes));
  for (RankPlan& rank : plan.ranks) {
    rank.bytes_from_trainer = rank.bytes_from_siblings = 0;
  }
  plan.ranks.front().bytes_from_trainer = whole.elements_from_trainer() * kMasterBytes;
  plan.weights_bytes = std::ranges::max(plan.ranks, {}, &RankPlan::bytes).bytes;
  plan.workbench_bytes = weights::workbench_bytes(whole, bucket_bytes);
  plan.window_bytes = whole.arena_bytes();
}

}  // namespace

EnginePlan plan_engine(const job::LoadedJob& loaded, const Model& model, std::uint64_t bucket_bytes) try {
  const auto parallel = weights::Parallel::parse(loaded.job.engine.parallel);
  EnginePlan plan{parallel, choose_layout(loaded.job.engine, model, parallel)};
  for (int rank = 0; rank < plan.parallel.ranks; ++rank) {
    const weights::Shard shard(model.manifest, plan.parallel, rank);
    if (const auto obstacle = weights::layout_obstacle(shard, model.config, plan.moe_layout)) {
      throw loaded.origins.blame("engine.moe_layout", *obstacle + ". Use moe_layout: auto");
    }
    if (rank == 0) {
      note_cuts(plan, shard);
    }
    plan.ranks.push_back({shard.bytes(), shard.experts(), shard.elements_from_trainer() * kMasterBytes,
                          shard.bytes_from_siblings()});
    plan.weights_bytes =
        std::max(plan.weights_bytes,
                 shard.arena_bytes() + weights::scratch_bytes(shard, plan.moe_layout, bucket_bytes));
    plan.workbench_bytes = std::max(plan.workbench_bytes, weights::workbench_bytes(shard, bucket_bytes));
  }
  plan.weights_bytes *= loaded.job.update.shadow ? 2 : 1;
  if (loaded.job.engine.server) {
    route_through_windows(plan, model, bucket_bytes);
  }
  return plan;
} catch (const weights::CannotShard& error) {
  const std::string key = "engine.parallel." + error.key;
  const bool follows_tp = error.key.ends_with("_tp") && !loaded.origins.was_written(key);
  throw loaded.origins.blame(key, follows_tp
                                      ? fmt::format("{}. {} is tp unless you set it", error.what(), error.key)
                                      : error.what());
}

}  // namespace baton::core
