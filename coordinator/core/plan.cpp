#include "coordinator/core/plan.hpp"

#include "coordinator/core/host_plan.hpp"

namespace baton::core {
namespace {

std::vector<protocol::Phase> lifecycle_of(const Model& model, bool shadow) {
  using enum protocol::Phase;
  std::vector phases{pause, flush, restore, copy, finalize, verify, continue_generation};
  std::erase_if(phases, [&](protocol::Phase phase) {
    return (shadow && (phase == pause || phase == flush)) || (phase == restore && !model.restores()) ||
           (phase == finalize && !model.finalizes());
  });
  return phases;
}

std::vector<std::string_view> checks_of(const job::Update& update) {
  std::vector<std::string_view> checks{"coverage"};
  if (update.digest) {
    checks.emplace_back("digest");
  }
  if (update.probe) {
    checks.emplace_back("probe");
  }
  return checks;
}

}  // namespace

std::uint64_t Plan::total(std::uint64_t RankPlan::* bytes) const {
  std::uint64_t sum = 0;
  for (const RankPlan& rank : engine.ranks) {
    sum += rank.*bytes;
  }
  return sum * placement.engines();
}

Plan make_plan(const job::LoadedJob& loaded, const protocol::Described& described,
               std::uint64_t longest_prompt, const Machine& machine) {
  const job::Job& job = loaded.job;
  const job::Cluster& cluster = job.cluster;
  Plan plan{.model = read_model(described, loaded.origins),
            .placement = {.devices = cluster.devices,
                          .engine_devices = cluster.devices - cluster.trainer_devices.value_or(0),
                          .trainers = cluster.trainer_devices.value_or(cluster.devices),
                          .engine_ranks = weights::Parallel::parse(job.engine.parallel).ranks,
                          .servers = job.engine.server.has_value(),
                          .spare_devices = cluster.spare_devices},
            .hardware = choose_hardware(cluster, described.gpu_memory, machine)};
  if (cluster.is_networked()) {
    spread_over_hosts(loaded, machine, plan);
  }
  plan.bucket_bytes = choose_bucket_bytes(job, plan.placement, plan.model, plan.hardware.on_gpus);
  plan.engine = plan_engine(loaded, plan.model, plan.bucket_bytes);
  plan.kv_bytes_per_token = kv_bytes_on_a_device(plan.model, plan.engine, described.kv_bytes_per_token);
  plan.kv_bytes_per_position = plan.kv_bytes_per_token * sequences_at_once(job, plan.placement);
  plan.context = std::max<std::uint64_t>(longest_prompt, job.rollout.max_prompt_tokens.value_or(0)) +
                 job.rollout.max_new_tokens;
  plan.memory =
      plan_memory(job, plan.placement, plan.model, plan.engine, plan.bucket_bytes,
                  kv_cache_bytes(job, plan.kv_bytes_per_position, plan.context), plan.hardware.budget);
  plan.lifecycle = lifecycle_of(plan.model, job.update.shadow);
  plan.checks = checks_of(job.update);
  return plan;
}

}  // namespace baton::core
