#include "coordinator/core/setup.hpp"

#include <fmt/format.h>

#include <algorithm>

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

bool choose_gpus(const job::LoadedJob& loaded, std::size_t gpus) {
  const job::Cluster& cluster = loaded.job.cluster;
  if (cluster.device == job::DeviceKind::cuda && gpus == 0) {
    throw loaded.origins.blame(
        "cluster.device", "no GPU is visible. Check the driver and CUDA_VISIBLE_DEVICES, or use device: cpu");
  }
  const bool use_gpus = cluster.device != job::DeviceKind::cpu && gpus > 0;
  if (use_gpus && std::cmp_less(gpus, cluster.devices)) {
    throw loaded.origins.blame(
        "cluster.devices", fmt::format("the job needs {} GPUs and sees {}. Check CUDA_VISIBLE_DEVICES, ask "
                                       "for fewer, or use device: cpu",
                                       cluster.devices, gpus));
  }
  return use_gpus;
}

Footprint estimate_footprint(const job::Job& job, const protocol::Prepared& prepared,
                             const weights::Manifest& manifest, const protocol::Start& start) {
  const std::uint64_t groups = (job.rollout.prompts + job.cluster.devices - 1) / job.cluster.devices;
  const std::uint64_t sequences =
      std::min<std::uint64_t>(job.engine.max_batch, groups * job.rollout.samples_per_prompt);
  const std::uint64_t scratch =
      start.moe_layout == "canonical" ? 0 : std::min(start.bucket_bytes, manifest.arena_bytes());
  const std::uint64_t master = manifest.elements() * kMasterBytes;
  const bool built_in = job.trainer.command.empty();
  return {
      .staging = 2 * start.bucket_bytes,
      .engine_weights = manifest.arena_bytes() + scratch,
      .kv_cache =
          sequences * (prepared.longest_prompt + job.rollout.max_new_tokens) * prepared.kv_bytes_per_token,
      .trainer_weights = master * (built_in && job.trainer.grpo.kl_coefficient > 0 ? 2 : 1),
      .optimizer = master * (built_in && job.trainer.grpo.optimizer == "sgd" ? 1 : 3),
  };
}

void decide_offload(Setup& setup, const job::Origins& origins, const weights::Manifest& manifest) {
  setup.offload =
      setup.job.cluster.offload == job::Offload::always || setup.footprint.of(all_holdings()) > setup.budget;
  // A user's trainer may be leaner than the estimate, so it is refused only for what it cannot do without.
  if (!setup.job.trainer.command.empty() &&
      setup.footprint.of(peak_when_offloading(setup.footprint)) > setup.budget) {
    setup.footprint.trainer_weights = manifest.arena_bytes();
    setup.footprint.optimizer = 0;
  }
  const Holdings peak = peak_when_offloading(setup.footprint);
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
      fmt::format("devices: {}, {}", fmt::join(setup.devices, " "),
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
  Setup setup{.job = job, .start = make_start(job, prepared, machine)};
  const kernels::Layout layout = kernels::parse_layout(setup.start.moe_layout).value();
  if (const auto obstacle = weights::layout_obstacle(manifest, quantization, layout)) {
    throw loaded.origins.blame("engine.moe_layout", *obstacle + ". Use moe_layout: auto");
  }

  const bool gpus = choose_gpus(loaded, prepared.gpu_memory.size());
  for (int index = 0; index < job.cluster.devices; ++index) {
    setup.devices.push_back(gpus ? fmt::format("cuda:{}", index) : "cpu");
  }
  const std::uint64_t device_memory =
      gpus ? *std::min_element(prepared.gpu_memory.begin(), prepared.gpu_memory.begin() + job.cluster.devices)
           : machine.memory / job.cluster.devices;
  setup.budget = job.cluster.memory.value_or(
      static_cast<std::uint64_t>(kDefaultBudgetShare * static_cast<double>(device_memory)));
  setup.start.bucket_bytes = job.update.bucket_size.value_or(std::min(
      gpus ? kGpuBucket : kCpuBucket, weights::round_up(manifest.elements() * kMasterBytes, 1U << 20U)));
  setup.footprint = estimate_footprint(job, prepared, manifest, setup.start);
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
                   .ranks = job.cluster.devices,
                   .model_folder = prepared.model_folder,
                   .manifest = prepared.manifest,
                   .probe = setup.start.probe,
                   .rendezvous = machine.sockets / "rendezvous"};
  setup.summary = summarize(setup, prepared, manifest, quantization);
  return setup;
}

std::filesystem::path final_model_folder(const job::Job& job) { return job.run_dir / "model"; }

}  // namespace baton::core
