#include "tests/simulation/setup.hpp"

#include "protocol/time.hpp"
#include "tests/simulation/random.hpp"

namespace baton::simulation {
namespace {

using namespace std::chrono_literals;

job::Job job_of(const Script& script) {
  const Shape& shape = script.shape;
  job::Job job{.run_dir = "run",
               .seed = 7,
               .reward = {.timeout = 3s},
               .rollout = {.prompts = shape.prompts, .samples_per_prompt = shape.samples, .timeout = 20s},
               .schedule = {shape.steps, shape.checkpoint_every},
               .cluster = {.devices = shape.devices, .startup_timeout = 60s},
               .trainer = {.timeout = 30s},
               .update = {.timeout = 10s, .digest = shape.digest != 0, .probe = shape.probe != 0},
               .faults = script.faults};
  if (shape.halt == 0) {
    job.recovery = {shape.update_retries, shape.max_restarts, shape.min_engines};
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
  setup.welcome.ranks = setup.placement.trainers;
  setup.start.quantization_config = {quantization_of(shape)};
  setup.start.timeout_s = protocol::to_seconds(setup.job.update.timeout);
  setup.start.digest = setup.job.update.digest;
  if (setup.job.update.probe) {
    setup.start.probe.emplace();
  }
  if (shape.servers != 0) {
    setup.start.server = {.sleeps = setup.memory.offload};
  }
  return setup;
}

std::uint64_t row_at(const Shape& shape, std::uint64_t position) {
  return (position + mix(position / shape.rows, 0) % shape.rows) % shape.rows;
}

}  // namespace baton::simulation
