#include "coordinator/core/summary.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include "coordinator/core/schedule.hpp"

namespace baton::core {
namespace {

std::string describe_engines(const Plan& plan) {
  const weights::Parallel& parallel = plan.engine.parallel;
  std::string text =
      fmt::format("engines: {} of {}", plan.placement.engines(), count_of(parallel.ranks, "rank"));
  if (parallel.ep > 1) {
    text += fmt::format(", ep {} ({})", parallel.ep, parallel.round_robin ? "round_robin" : "linear");
  }
  for (const weights::Group group : weights::kGroups) {
    if (parallel.size_of(group) > 1 || parallel.tp > 1) {
      text += fmt::format(", {} {}", name_of(group), parallel.size_of(group));
    }
  }
  return text;
}

std::string_view describe_sharing(const job::Job& job, const MemoryPlan& memory) {
  if (job.is_served()) {
    return "engines sleep when the trainer says";
  }
  return memory.offload ? "engine and trainer take turns" : "nothing is offloaded";
}

std::string describe_devices(const job::Job& job, const Plan& plan) {
  const Placement& placement = plan.placement;
  std::string text = "devices:";
  for (int device = 0; device < placement.devices; ++device) {
    text += " " + plan.hardware.name_of(device);
  }
  return fmt::format(
      "{}, {}, {}", text,
      placement.is_separate() ? fmt::format("the last {} for training", placement.trainers) : "colocated",
      describe_sharing(job, plan.memory));
}

std::string describe_schedule(const job::Job& job, const Plan& plan) {
  return fmt::format("schedule: max_staleness {}, up to {} in flight, generation {} during training",
                     job.schedule.max_staleness, count_of(job.groups_in_flight(), "prompt"),
                     generates_while_training(job, plan.placement, plan.memory) ? "goes on" : "pauses");
}

std::string describe_memory(const MemoryPlan& memory) {
  std::vector<std::string> groups;
  groups.reserve(memory.groups.size());
  for (const DeviceGroup& group : memory.groups) {
    groups.push_back(group.footprint.describe(group.holdings));
  }
  return fmt::format("memory: {}, of a budget of {}", fmt::join(groups, " or "), format_bytes(memory.budget));
}

}  // namespace

std::vector<std::string> summarize_model(const Plan& plan) {
  const weights::Manifest& manifest = plan.model.manifest;
  std::vector lines{
      fmt::format("model: {} parameters in {}, {} layout", fmt::group_digits(manifest.elements()),
                  count_of(manifest.tensors().size(), "tensor"), name_of(plan.engine.moe_layout))};
  for (const QuantizedTensors& group : plan.model.quantized) {
    lines.push_back(fmt::format("quantized: {} parameters in {} to {}: {}",
                                fmt::group_digits(group.parameters), count_of(group.tensors, "tensor"),
                                group.scheme, join_modules(group.modules)));
  }
  if (plan.model.config && plan.model.quantized.empty()) {
    lines.emplace_back("quantized: nothing, as quantization_config names no method that Baton applies");
  }
  lines.push_back(describe_engines(plan));
  if (plan.engine.parallel.mlp_tp > 1 && !plan.engine.cuts.contains(weights::Group::mlp_tp)) {
    lines.emplace_back("mlp_tp cuts nothing: the model has no dense MLP layer");
  }
  return lines;
}

std::vector<std::string> summarize_job(const job::Job& job, const Plan& plan,
                                       const protocol::Prepared& prepared, const Machine& machine) {
  std::vector lines = summarize_model(plan);
  lines.push_back(job.is_served()
                      ? fmt::format("context: planned for {} tokens of prompt and answer", plan.context)
                      : fmt::format("data: {} prompts, the longest of {} tokens", prepared.rows,
                                    prepared.longest_prompt));
  lines.push_back(describe_devices(job, plan));
  if (job.schedule.max_staleness > 0 || job.groups_in_flight() > job.rollout.prompts) {
    lines.push_back(describe_schedule(job, plan));
  }
  if (plan.placement.servers && (plan.memory.offload || job.is_served()) && !plan.hardware.on_gpus) {
    lines.emplace_back("on CPUs, a server that sleeps frees no memory");
  }
  lines.push_back(describe_memory(plan.memory));
  lines.push_back(fmt::format("update{}: {}copy, {}{}", job.update.shadow ? ", in the shadow" : "",
                              plan.model.restores() ? "restore, " : "",
                              plan.model.finalizes() ? "finalize, " : "", fmt::join(plan.checks, ", ")));
  if (!machine.built_with_cuda && !prepared.gpu_memory.empty()) {
    lines.push_back(fmt::format("the GPUs are not used: {}", kNoToolkit));
  }
  return lines;
}

std::string join_modules(const std::vector<std::string>& modules) {
  const auto parent_of = [](const std::string& module) { return module.substr(0, module.rfind('.') + 1); };
  std::vector<std::string> families;
  for (auto module = modules.begin(); module != modules.end();) {
    const std::string parent = parent_of(*module);
    std::vector<std::string> names;
    for (; module != modules.end() && parent_of(*module) == parent; ++module) {
      names.push_back(module->substr(parent.size()));
    }
    families.push_back(parent.empty() || names.size() == 1
                           ? fmt::format("{}{}", parent, fmt::join(names, ", "))
                           : fmt::format("{}{{{}}}", parent, fmt::join(names, ", ")));
  }
  return fmt::to_string(fmt::join(families, ", "));
}

std::string count_of(std::uint64_t count, std::string_view noun) {
  return fmt::format("{} {}{}", fmt::group_digits(count), noun, count == 1 ? "" : "s");
}

}  // namespace baton::core
