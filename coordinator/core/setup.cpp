#include "coordinator/core/setup.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "coordinator/core/reachable_faults.hpp"
#include "coordinator/core/server_plan.hpp"
#include "coordinator/core/summary.hpp"
#include "process/python.hpp"
#include "protocol/invitation.hpp"
#include "protocol/time.hpp"
#include "weights/probe.hpp"

namespace baton::core {
namespace {

void require_memory(const MemoryPlan& memory, const job::Origins& origins) {
  for (const DeviceGroup& group : memory.groups) {
    if (memory.shortfall(group) > 0) {
      throw origins.blame(
          "cluster.memory",
          fmt::format("even taking turns, a device must hold {} ({}), and its budget is {}. Raise "
                      "cluster.memory, use a smaller model or engine.max_batch, or spread the model with "
                      "engine.parallel and trainer.sharding",
                      format_bytes(memory.peak_bytes(group)), group.footprint.describe(memory.peak_of(group)),
                      format_bytes(memory.budget)));
    }
  }
}

protocol::Start make_start(const job::LoadedJob& loaded, const Plan& plan, const protocol::Prepared& prepared,
                           const Machine& machine) {
  const job::Job& job = loaded.job;
  const bool built_in = job.has_built_in_trainer();
  return {
      .threads = std::max(1, machine.cores / devices_per_host(job.cluster, machine)),
      .python = machine.python,
      .spill_folder = job.run_dir,
      .model_folder = prepared.model_folder,
      .dtype = job.model.dtype,
      .manifest = prepared.manifest,
      .quantization_config = prepared.quantization_config,
      .moe_layout = std::string(name_of(plan.engine.moe_layout)),
      .max_batch = job.engine.max_batch,
      .bucket_bytes = plan.bucket_bytes,
      .timeout_s = protocol::to_seconds(job.update.timeout),
      .digest = job.update.digest,
      .probe = job.update.probe ? std::optional(prepared.probe) : std::nullopt,
      .probe_tolerance = job.update.probe_tolerance.value_or(
          weights::default_probe_tolerance(kernels::parse_dtype(job.model.dtype).value())),
      .trainer_command =
          built_in ? process::python_module(machine.python, "baton._grpo") : job.trainer.command,
      .trainer_directory = built_in ? "" : job.trainer.working_directory.string(),
      .server = plan_server(loaded, plan, prepared, machine),
      .shadow = job.update.shadow,
  };
}

protocol::Welcome make_welcome(const job::LoadedJob& loaded, const Plan& plan,
                               const protocol::Prepared& prepared) {
  return {.job = {loaded.json},
          .ranks = plan.placement.trainers,
          .model_folder = prepared.train_folder.value_or(prepared.model_folder),
          .manifest = prepared.manifest,
          .probe = loaded.job.update.probe ? std::optional(prepared.probe) : std::nullopt,
          .served_folder = prepared.train_folder ? std::optional(prepared.model_folder) : std::nullopt,
          .quantization_config = prepared.quantization_config};
}

/// Each device goes round the trainer ranks from its own first source, which spreads the load.
std::vector<int> other_sources_of(const Placement& placement, int device) {
  std::vector<int> workers;
  for (int step = 1; step < placement.trainers; ++step) {
    workers.push_back(placement.device_of((placement.source_of(device) + step) % placement.trainers));
  }
  return workers;
}

std::vector<int> fed_by(const Placement& placement, int device) {
  std::vector<int> workers;
  for (int other = 0; other < placement.engine_devices; ++other) {
    if (other != device && placement.has_engine(other) &&
        (placement.trainer_on(device) || placement.engine_on(other) == placement.engine_on(device))) {
      workers.push_back(other);
    }
  }
  return workers;
}

}  // namespace

Setup make_setup(const job::LoadedJob& loaded, const protocol::Prepared& prepared, const Machine& machine) {
  const job::Job& job = loaded.job;
  const Plan plan = make_plan(
      loaded,
      {prepared.manifest, prepared.quantization_config, prepared.kv_bytes_per_token, prepared.gpu_memory},
      prepared.longest_prompt, machine);
  require_gpus(loaded, plan.hardware, prepared.gpu_memory.size(), machine);
  require_memory(plan.memory, loaded.origins);
  require_reachable_faults(loaded, plan);
  return {.job = job,
          .placement = plan.placement,
          .hardware = plan.hardware,
          .memory = plan.memory,
          .welcome = make_welcome(loaded, plan, prepared),
          .start = make_start(loaded, plan, prepared, machine),
          .sampling = {job.rollout.max_new_tokens, job.rollout.temperature, job.rollout.top_p,
                       prepared.stop_tokens},
          .prepare = {{loaded.json}},
          .inputs = prepared.inputs.value_or(std::vector<protocol::Input>()),
          .sockets = job.cluster.is_networked() ? protocol::cluster_folder(job.run_dir) : machine.sockets,
          .quantizes = !plan.model.quantized.empty(),
          .summary = summarize_job(job, plan, prepared, machine),
          // The probe's candidates span it.
          .vocabulary = prepared.probe.candidates.empty() ? 0 : prepared.probe.candidates.back() + 1,
          .eval_rows = prepared.eval_rows.value_or(std::vector<std::uint64_t>())};
}

protocol::Start start_for(const Setup& setup, int device, int life) {
  const Placement& placement = setup.placement;
  protocol::Start start = setup.start;
  start.device = setup.hardware.name_of(device);
  start.engine = placement.has_engine(device);
  start.trainer = placement.trainer_on(device);
  start.feeds = fed_by(placement, device);
  if (placement.streams) {
    start.streaming = {placement.devices};
  }
  if (!start.trainer) {
    start.source = placement.device_of(placement.source_of(device));
  }
  if (start.engine) {
    start.other_sources = other_sources_of(placement, device);
  }
  if (start.engine && start.server) {
    for (const int spanned : placement.devices_behind(device)) {
      start.server->devices.push_back(setup.hardware.name_of(spanned));
    }
    start.server->log = setup.job.run_dir / fmt::format("engine-{}.log", placement.engine_on(device));
  }
  if (start.engine && placement.workers_per_engine() > 1) {
    start.engine_rank = {placement.engine_rank_on(device),
                         {setup.job.engine.parallel},
                         engine_rendezvous(setup, placement.engine_on(device), life).value(),
                         protocol::to_seconds(setup.job.cluster.startup_timeout)};
  }
  return start;
}

protocol::Welcome welcome_for(const Setup& setup, int device, protocol::Version version, int life) {
  protocol::Welcome welcome = setup.welcome;
  welcome.device = setup.hardware.name_of(device);
  welcome.version = version;
  welcome.rendezvous = setup.sockets / fmt::format("rendezvous-{}", life);
  if (version > protocol::Version{0}) {
    welcome.checkpoint = checkpoint_folder(setup.job, version);
  }
  return welcome;
}

std::optional<std::string> engine_rendezvous(const Setup& setup, int engine, int life) {
  if (setup.placement.workers_per_engine() == 1) {
    return std::nullopt;
  }
  return setup.sockets / fmt::format("rendezvous-{}-engine-{}", life, engine);
}

std::filesystem::path checkpoint_folder(const job::Job& job, protocol::Version version) {
  // Old ones are removed by name, so it must not be one that a user's trainer would choose.
  return job.run_dir / "checkpoints" / fmt::format("baton-step-{}", version);
}

std::filesystem::path final_model_folder(const job::Job& job) { return job.run_dir / "model"; }

std::filesystem::path quantized_model_folder(const job::Job& job) { return job.run_dir / "model-quantized"; }

}  // namespace baton::core
