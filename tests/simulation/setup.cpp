#include "tests/simulation/setup.hpp"

#include "protocol/time.hpp"
#include "tests/simulation/random.hpp"
#include "tests/simulation/tokens.hpp"

namespace baton::simulation {
namespace {

using namespace std::chrono_literals;

job::Job job_of(const Script& script) {
  const Shape& shape = script.shape;
  job::Job job{
      .run_dir = "run",
      .seed = 7,
      .reward = {.timeout = 3s},
      .rollout = {.prompts = shape.prompts,
                  .samples_per_prompt = shape.samples,
                  .max_new_tokens = shape.max_tokens,
                  .timeout = 20s,
                  .has_turns = shape.turns != 0,
                  .saves_samples = shape.saves_samples != 0},
      .schedule = {shape.steps, shape.checkpoint_every, shape.max_staleness},
      .eval = {.every = shape.eval_every, .samples_per_prompt = kEvalSamples, .pass_reward = kPassReward},
      .cluster = {.devices = shape.devices, .startup_timeout = 60s},
      .trainer = {.timeout = 30s},
      .engine = {.max_batch = shape.max_batch},
      .update = {.timeout = 10s,
                 .digest = shape.digest != 0,
                 .probe = shape.probe != 0,
                 .shadow = shape.shadow != 0},
      .faults = script.faults};
  if (shape.host_size > 0) {
    job.cluster.launcher = job::Launcher::external;
    job.cluster.spare_devices = shape.spare_devices;
    job.cluster.lease = std::chrono::seconds(shape.lease);
  }
  if (shape.halt == 0) {
    job.recovery = {shape.update_retries, shape.max_restarts, shape.min_engines};
  }
  if (shape.oversample >= 0) {
    job.rollout.oversample = shape.oversample;
  }
  if (shape.filter > 0) {
    job.rollout.filter = {.max_dropped = shape.filter, .stops = false};
  }
  for (int set = 0; set < shape.eval_sets; ++set) {
    job.eval.sets.push_back(std::to_string(set));
  }
  return job;
}

const char* quantization_of(const Shape& shape) {
  if (shape.compressed_tensors != 0) {
    return R"({"quant_method": "compressed-tensors"})";
  }
  return shape.fp8 != 0 ? R"({"quant_method": "fp8"})" : "null";
}

}  // namespace

core::Setup setup_of(const Script& script) {
  const Shape& shape = script.shape;
  core::Setup setup{.job = job_of(script), .placement = shape.placement(), .inputs = {{"data.path", "same"}}};
  // Each budget is the least that the job can do with, so that a lease too many is one over it.
  const core::Footprint footprint{
      .staging = 1, .engine_weights = 10, .kv_cache = 20, .trainer_weights = 20, .optimizer = 15};
  setup.memory = {.groups = {{.footprint = footprint}},
                  .budget = shape.offload != 0 || shape.trainer_devices > 0 ? 36U : 66U,
                  .offload = shape.offload != 0};
  setup.hardware = {.on_gpus = shape.gpus != 0, .devices_per_gpu = 1};
  setup.sampling = {.max_new_tokens = shape.max_tokens, .stop_tokens = {kStopToken}};
  setup.eval_rows.assign(shape.eval_sets, kEvalRows);
  setup.welcome.ranks = setup.placement.trainers;
  setup.start.quantization_config = {quantization_of(shape)};
  setup.start.timeout_s = protocol::to_seconds(setup.job.update.timeout);
  setup.start.digest = setup.job.update.digest;
  setup.start.shadow = setup.job.update.shadow;
  if (setup.job.update.probe) {
    setup.start.probe.emplace();
  }
  if (shape.servers != 0) {
    setup.start.server = {.sleeps = setup.memory.offload};
  }
  return setup;
}

invariants::Facts facts_of(const Shape& shape) {
  return {.steps = shape.steps,
          .prompts_per_step = shape.prompts,
          .data_rows = static_cast<std::uint64_t>(shape.rows),
          .engine_ranks = shape.engine_ranks,
          .offload = shape.offload != 0,
          .max_staleness = shape.max_staleness,
          .servers = shape.servers != 0,
          .streams = !shape.is_plain(),
          .surplus_groups = shape.oversample >= 0 ? shape.oversample : shape.prompts * shape.max_staleness,
          .shadow = shape.shadow != 0};
}

std::uint64_t row_at(const Shape& shape, std::uint64_t position) {
  return (position + mix(position / shape.rows, 0) % shape.rows) % shape.rows;
}

}  // namespace baton::simulation
