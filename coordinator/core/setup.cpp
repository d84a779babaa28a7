#include "coordinator/core/setup.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <span>

#include "process/python.hpp"
#include "protocol/time.hpp"
#include "weights/post_process.hpp"
#include "weights/probe.hpp"

namespace baton::core {
namespace {

using Quantization = std::optional<weights::QuantizationConfig>;
using protocol::Phase;

/// Two CPU buckets stay in the last-level cache. A GPU bucket outweighs the handover between processes.
constexpr std::uint64_t kCpuBucket = std::uint64_t{4} << 20U;
constexpr std::uint64_t kGpuBucket = std::uint64_t{1} << 30U;
/// The rest of a device is left for activations, which Baton does not account for.
constexpr double kDefaultBudgetShare = 0.8;
constexpr std::uint64_t kMasterBytes = 4;
constexpr std::string_view kNoToolkit =
    "this build has no GPU path. Install the CUDA toolkit, 12.8 or later, and run scripts/setup again";

weights::Manifest parse_manifest(const job::LoadedJob& loaded, const protocol::Prepared& prepared) {
  try {
    return weights::Manifest::parse(prepared.manifest.text);
  } catch (const std::invalid_argument& error) {
    throw loaded.origins.blame("model.path", error.what());
  }
}

Quantization parse_quantization(const job::LoadedJob& loaded, const protocol::Prepared& prepared) {
  constexpr std::string_view key = "model.quantization_config";
  Quantization config;
  try {
    config = weights::parse_quantization_config(prepared.quantization_config.text);
  } catch (const std::invalid_argument& error) {
    throw loaded.origins.blame(key, error.what());
  }
  if (config && (config->quant_method == "compressed-tensors" || config->quant_method == "fp8")) {
    throw loaded.origins.blame(key, fmt::format("quantizing to {} on update is not supported yet. Use an "
                                                "unquantized model, with quantization_config: null",
                                                config->quant_method));
  }
  return config;
}

/// How many GPUs the job takes.
int choose_gpus(const job::LoadedJob& loaded, std::size_t gpus, const Machine& machine) {
  const job::Cluster& cluster = loaded.job.cluster;
  if (cluster.device == job::DeviceKind::cuda && !machine.built_with_cuda) {
    throw loaded.origins.blame("cluster.device", kNoToolkit);
  }
  if (cluster.device == job::DeviceKind::cuda && gpus == 0) {
    throw loaded.origins.blame(
        "cluster.device", "no GPU is visible. Check the driver and CUDA_VISIBLE_DEVICES, or use device: cpu");
  }
  if (cluster.device == job::DeviceKind::cpu || gpus == 0 || !machine.built_with_cuda) {
    return 0;
  }
  const int needed = (cluster.devices + cluster.devices_per_gpu - 1) / cluster.devices_per_gpu;
  if (std::cmp_less(gpus, needed)) {
    throw loaded.origins.blame(
        "cluster.devices", fmt::format("the job needs {} GPUs and sees {}. Check CUDA_VISIBLE_DEVICES, ask "
                                       "for fewer, or use device: cpu",
                                       needed, gpus));
  }
  return needed;
}

Footprint estimate_footprint(const Setup& setup, const protocol::Prepared& prepared,
                             const weights::Manifest& manifest) {
  const job::Job& job = setup.job;
  const protocol::Start& start = setup.start;
  const auto [devices, engines, trainers] = setup.placement;
  const std::uint64_t groups = (job.rollout.prompts + engines - 1) / engines;
  const std::uint64_t engines_per_trainer = (engines + trainers - 1) / trainers;
  const std::uint64_t sequences =
      std::min<std::uint64_t>(job.engine.max_batch, groups * job.rollout.samples_per_prompt);
  const std::uint64_t scratch =
      start.moe_layout == "canonical" ? 0 : std::min(start.bucket_bytes, manifest.arena_bytes());
  const std::uint64_t master = manifest.elements() * kMasterBytes;
  const bool built_in = job.trainer.command.empty();
  return {
      .staging = engines_per_trainer * 2 * start.bucket_bytes,
      .engine_weights = manifest.arena_bytes() + scratch,
      .kv_cache =
          sequences * (prepared.longest_prompt + job.rollout.max_new_tokens) * prepared.kv_bytes_per_token,
      .trainer_weights = master * (built_in && job.trainer.grpo.kl_coefficient > 0 ? 2 : 1),
      .optimizer = master * (built_in && job.trainer.grpo.optimizer == "sgd" ? 1 : 3),
  };
}

void decide_offload(Setup& setup, const job::Origins& origins, const weights::Manifest& manifest) {
  const bool separate = setup.placement.is_separate();
  const auto fits = [&](bool offload) {
    return setup.footprint.of(peak_holdings(setup.footprint, separate, offload)) <= setup.budget;
  };
  setup.offload = setup.job.cluster.offload == job::Offload::always || (!separate && !fits(false));
  // A user's trainer may be leaner than the estimate, so it is refused only for what it cannot do without.
  if (!setup.job.trainer.command.empty() && !fits(true)) {
    setup.footprint.trainer_weights = manifest.arena_bytes();
    setup.footprint.optimizer = 0;
  }
  const Holdings peak = peak_holdings(setup.footprint, separate, true);
  if (setup.footprint.of(peak) > setup.budget) {
    throw origins.blame(
        "cluster.memory",
        fmt::format("even taking turns, a device must hold {} ({}), and its budget is {}. Raise "
                    "cluster.memory, or use a smaller model or engine.max_batch",
                    format_bytes(setup.footprint.of(peak)), setup.footprint.describe(peak),
                    format_bytes(setup.budget)));
  }
}

std::optional<std::string_view> why_never_reached(const protocol::Fault& fault, const Setup& setup,
                                                  const Quantization& quantization) {
  if ((fault.at == Phase::restore && !weights::requires_restore_before_update(quantization)) ||
      (fault.at == Phase::finalize && !weights::requires_post_process_after_update(quantization))) {
    return "this quantization_config skips that phase. Choose another";
  }
  if (!setup.placement.has_engine(fault.worker)) {
    return "that worker has a trainer rank and no engine. Choose a lower one";
  }
  if ((fault.at == Phase::sleep || fault.at == Phase::wake) && !setup.offload) {
    return "everything fits at once, so nothing sleeps. Set cluster.offload: always";
  }
  if (fault.at == Phase::sleep && fault.version == protocol::Version{0}) {
    return "engines start asleep. Use version 1 or later";
  }
  return std::nullopt;
}

protocol::Start make_start(const job::Job& job, const protocol::Prepared& prepared, const Machine& machine) {
  const bool built_in = job.trainer.command.empty();
  return {
      .threads = std::max(1, machine.cores / job.cluster.devices),
      .python = machine.python,
      .spill_folder = job.run_dir,
      .model_folder = prepared.model_folder,
      .dtype = job.model.dtype,
      .manifest = prepared.manifest,
      .quantization_config = prepared.quantization_config,
      // The torch engine computes fastest from the form that needs no turning.
      .moe_layout = job.engine.moe_layout == "auto" ? "canonical" : job.engine.moe_layout,
      .max_batch = job.engine.max_batch,
      .timeout_s = protocol::to_seconds(job.update.timeout),
      .digest = job.update.digest,
      .probe = job.update.probe ? std::optional(prepared.probe) : std::nullopt,
      .probe_tolerance = job.update.probe_tolerance.value_or(
          weights::default_probe_tolerance(kernels::parse_dtype(job.model.dtype).value())),
      .faults = job.faults,
      .trainer_command =
          built_in ? process::python_module(machine.python, "baton._grpo") : job.trainer.command,
      .trainer_directory = built_in ? "" : job.trainer.working_directory.string(),
  };
}

std::vector<std::string> summarize(const Setup& setup, const protocol::Prepared& prepared,
                                   const weights::Manifest& manifest, const Quantization& quantization) {
  return {
      fmt::format("model: {} parameters in {} tensors, {} layout", manifest.elements(),
                  manifest.tensors().size(), setup.start.moe_layout),
      fmt::format("data: {} prompts, the longest of {} tokens", prepared.rows, prepared.longest_prompt),
      fmt::format("devices: {}, {}, {}", fmt::join(setup.devices, " "),
                  setup.placement.is_separate()
                      ? fmt::format("the last {} for training", setup.placement.trainers)
                      : "colocated",
                  setup.offload ? "engine and trainer take turns" : "nothing is offloaded"),
      fmt::format("memory: {}, of a budget of {}", setup.footprint.describe(all_holdings()),
                  format_bytes(setup.budget)),
      fmt::format("update: {}copy, {}coverage{}{}",
                  weights::requires_restore_before_update(quantization) ? "restore, " : "",
                  weights::requires_post_process_after_update(quantization) ? "finalize, " : "",
                  setup.start.digest ? ", digest" : "", setup.start.probe ? ", probe" : ""),
  };
}

}  // namespace

Setup make_setup(const job::LoadedJob& loaded, const protocol::Prepared& prepared, const Machine& machine) {
  const job::Job& job = loaded.job;
  const weights::Manifest manifest = parse_manifest(loaded, prepared);
  const Quantization quantization = parse_quantization(loaded, prepared);
  const int devices = job.cluster.devices;
  const Placement placement{devices, devices - job.cluster.trainer_devices.value_or(0),
                            job.cluster.trainer_devices.value_or(devices)};
  Setup setup{.job = job, .placement = placement, .start = make_start(job, prepared, machine)};
  const kernels::Layout layout = kernels::parse_layout(setup.start.moe_layout).value();
  if (const auto obstacle = weights::layout_obstacle(manifest, quantization, layout)) {
    throw loaded.origins.blame("engine.moe_layout", *obstacle + ". Use moe_layout: auto");
  }

  const int gpus = choose_gpus(loaded, prepared.gpu_memory.size(), machine);
  const int per_gpu = std::min(devices, job.cluster.devices_per_gpu);
  for (int index = 0; index < devices; ++index) {
    setup.devices.push_back(gpus > 0 ? fmt::format("cuda:{}", index / per_gpu) : "cpu");
  }
  setup.shares_gpus = gpus > 0 && per_gpu > 1;
  const std::uint64_t device_memory =
      gpus > 0 ? std::ranges::min(std::span(prepared.gpu_memory).first(gpus)) / per_gpu
               : machine.memory / devices;
  setup.budget = job.cluster.memory.value_or(
      static_cast<std::uint64_t>(kDefaultBudgetShare * static_cast<double>(device_memory)));
  setup.start.bucket_bytes = job.update.bucket_size.value_or(std::min(
      gpus > 0 ? kGpuBucket : kCpuBucket, weights::round_up(manifest.elements() * kMasterBytes, 1U << 20U)));
  setup.footprint = estimate_footprint(setup, prepared, manifest);
  decide_offload(setup, loaded.origins, manifest);
  setup.start.asleep = setup.offload;

  for (std::size_t index = 0; index < job.faults.size(); ++index) {
    if (const auto reason = why_never_reached(job.faults[index], setup, quantization)) {
      throw loaded.origins.blame(fmt::format("faults[{}].at", index),
                                 fmt::format("this fault would never fire: {}", *reason));
    }
  }

  setup.sampling = {job.rollout.max_new_tokens, job.rollout.temperature, job.rollout.top_p,
                    prepared.stop_tokens};
  setup.welcome = {.job = {loaded.json},
                   .ranks = placement.trainers,
                   .model_folder = prepared.model_folder,
                   .manifest = prepared.manifest,
                   .probe = setup.start.probe,
                   .rendezvous = machine.sockets / "rendezvous"};
  setup.summary = summarize(setup, prepared, manifest, quantization);
  if (gpus == 0 && !prepared.gpu_memory.empty()) {
    setup.summary.push_back(fmt::format("the GPUs are not used: {}", kNoToolkit));
  }
  return setup;
}

protocol::Start start_for(const Setup& setup, int device) {
  const Placement& placement = setup.placement;
  protocol::Start start = setup.start;
  start.device = setup.devices[device];
  start.engine = placement.has_engine(device);
  start.trainer = placement.rank_on(device);
  if (!start.trainer) {
    start.source = placement.device_of(placement.source_of(device));
  }
  for (int engine = 0; !start.engine && engine < placement.engines; ++engine) {
    if (placement.source_of(engine) == start.trainer) {
      start.feeds.push_back(engine);
    }
  }
  return start;
}

std::filesystem::path final_model_folder(const job::Job& job) { return job.run_dir / "model"; }

}  // namespace baton::core
