#include "coordinator/core/memory_plan.hpp"

#include <algorithm>

#include "weights/plan.hpp"

namespace baton::core {
namespace {

using enum Holding;
using weights::ceil_div;
using weights::kSlots;

/// Each outweighs the handover between processes. On a CPU that gains more than staying in the cache would.
constexpr std::uint64_t kCpuBucket = std::uint64_t{32} << 20U;
constexpr std::uint64_t kGpuBucket = std::uint64_t{1} << 30U;
/// The largest that a server deals its cache out in by default, in tokens.
constexpr std::uint64_t kKvPage = 128;

std::uint64_t buckets_on(const Placement& placement, int device) {
  return (placement.has_engine(device) ? kSlots : 0) + (placement.feeds_others(device) ? kSlots : 0);
}

/// Latent attention caches one vector for all heads, which every rank needs. With an indexer it caches each
/// head.
std::uint64_t cached_heads(const weights::Manifest& manifest) {
  const auto has = [&](std::string_view module) {
    return std::ranges::any_of(manifest.parameters(), [&](const weights::Parameter& parameter) {
      return parameter.name.find(module) != std::string::npos;
    });
  };
  return has(".kv_a_proj_with_mqa.") && !has(".indexer.") ? 1 : manifest.architecture().kv_heads;
}

void add_trainer(DeviceGroup& group, const job::Job& job, int ranks, const Model& model) {
  const job::Trainer& trainer = job.trainer;
  const bool built_in = job.has_built_in_trainer();
  const int sharers = built_in && trainer.grpo.sharding == "fsdp2" ? ranks : 1;
  const std::uint64_t master = ceil_div(model.manifest.elements(), sharers) * kMasterBytes;
  group.holdings.insert({trainer_weights, optimizer});
  group.footprint.trainer_weights = master * (built_in && trainer.grpo.kl_coefficient > 0 ? 2 : 1);
  group.footprint.optimizer = master * (built_in && trainer.grpo.optimizer == "sgd" ? 1 : 3);
}

Holdings peak_in_turns(const DeviceGroup& group) {
  std::vector<Holdings> turns{{staging, engine_weights, kv_cache},
                              {staging, trainer_weights, optimizer},
                              {staging, trainer_weights, engine_weights}};
  Holdings peak = std::ranges::max(turns, {}, [&](const Holdings& held) { return group.footprint.of(held); });
  std::erase_if(peak, [&](Holding holding) { return !group.holdings.contains(holding); });
  return peak;
}

}  // namespace

Holdings MemoryPlan::peak_of(const DeviceGroup& group) const {
  return offload ? peak_in_turns(group) : group.holdings;
}

std::uint64_t MemoryPlan::shortfall(const DeviceGroup& group) const {
  return std::max(peak_bytes(group), budget) - budget;
}

std::uint64_t choose_bucket_bytes(const job::Job& job, const Placement& placement, const Model& model,
                                  bool on_gpus) {
  const std::uint64_t tuned =
      std::min(on_gpus ? kGpuBucket : kCpuBucket,
               weights::round_up(model.manifest.elements() * kMasterBytes, 1U << 20U));
  // A device that both takes and gives has twice the buckets in the same memory.
  return job.update.bucket_size.value_or(tuned * kSlots / buckets_on(placement, 0));
}

std::uint64_t sequences_at_once(const job::Job& job, const Placement& placement) {
  if (!job.eval.sets.empty()) {
    return job.engine.max_batch;
  }
  const std::uint64_t groups =
      ceil_div(job.groups_in_flight(), placement.engines() - placement.spare_engines());
  return std::min<std::uint64_t>(job.engine.max_batch, groups * job.rollout.samples_per_prompt);
}

std::uint64_t kv_bytes_on_a_device(const Model& model, const EnginePlan& engine, std::uint64_t whole_bytes) {
  return ceil_div(whole_bytes,
                  std::clamp<std::uint64_t>(cached_heads(model.manifest), 1, engine.parallel.tp));
}

std::uint64_t kv_cache_bytes(const job::Job& job, std::uint64_t bytes_per_position, std::uint64_t context) {
  if (!job.engine.server) {
    return bytes_per_position * context;
  }
  // A server keeps one page to itself.
  return job.engine.server->kv_cache.value_or(bytes_per_position *
                                              weights::round_up(context + kKvPage, kKvPage));
}

MemoryPlan plan_memory(const job::Job& job, const Placement& placement, const Model& model,
                       const EnginePlan& engine, std::uint64_t bucket_bytes, std::uint64_t kv_cache_bytes,
                       std::uint64_t budget) {
  MemoryPlan plan{.budget = budget};
  plan.groups.push_back(
      {0,
       placement.engine_devices,
       {staging, engine_weights, kv_cache},
       {.staging = buckets_on(placement, 0) * bucket_bytes + engine.workbench_bytes + engine.window_bytes,
        .engine_weights = engine.weights_bytes,
        .kv_cache = kv_cache_bytes}});
  if (const int first = placement.device_of(0); placement.is_separate()) {
    plan.groups.push_back(
        {first, placement.trainers, {staging}, {.staging = buckets_on(placement, first) * bucket_bytes}});
  }
  DeviceGroup& training = plan.groups.back();
  add_trainer(training, job, placement.trainers, model);
  plan.offload = (job.cluster.offload == job::Offload::always && !job.is_served()) ||
                 (!placement.is_separate() && training.footprint.of(training.holdings) > budget);
  // A user's trainer may be leaner than the estimate, or sharded, so it is held only to what it cannot do
  // without.
  plan.trainer_at_floor = !job.has_built_in_trainer() && plan.shortfall(training) > 0;
  if (plan.trainer_at_floor) {
    training.footprint.trainer_weights = ceil_div(model.manifest.bytes(), placement.trainers);
    training.footprint.optimizer = 0;
  }
  return plan;
}

}  // namespace baton::core
