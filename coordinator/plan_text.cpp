#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <tuple>

#include "coordinator/core/summary.hpp"
#include "coordinator/plan_report.hpp"
#include "coordinator/table.hpp"

namespace baton::coordinator {
namespace {

using core::count_of;
using core::format_bytes;
using Ids = std::vector<std::uint64_t>;

/// Up to this many ranks, each has a row of its own.
constexpr std::size_t kRanksListed = 8;

std::string paragraph(std::vector<std::string> lines) {
  for (std::string& line : lines) {
    line = wrap(std::move(line), 2);
  }
  return fmt::to_string(fmt::join(lines, "\n"));
}

std::string bytes_or_none(std::uint64_t bytes) { return bytes > 0 ? format_bytes(bytes) : "none"; }

std::string model_section(const core::Plan& plan) {
  std::vector lines = core::summarize_model(plan);
  if (const auto& layers = plan.model.manifest.architecture().moe_layers; !layers.empty()) {
    lines.insert(lines.begin() + 1,
                 fmt::format("MoE layers: {}, with {} experts each",
                             format_ids(Ids(layers.begin(), layers.end())), plan.model.manifest.experts()));
  }
  return paragraph(std::move(lines));
}

std::string cuts_section(const core::EnginePlan& engine) {
  std::vector<Row> rows;
  if (engine.parallel.ep > 1) {
    rows.push_back({"ep", fmt::to_string(engine.parallel.ep), "the routed experts, each whole on its rank"});
  }
  for (const auto& [group, modules] : engine.cuts) {
    rows.push_back({std::string(name_of(group)), fmt::to_string(engine.parallel.size_of(group)),
                    core::join_modules(modules)});
  }
  return rows.empty() ? "Every rank holds the whole model."
                      : "What each size cuts; the rest is whole on every rank\n" + format_table(rows, "<><");
}

/// Ranks that hold and move as much as each other.
std::vector<Ids> group_ranks(const std::vector<core::RankPlan>& ranks) {
  const auto amounts = [&](std::uint64_t index) {
    const core::RankPlan& rank = ranks[index];
    return std::tuple(rank.bytes, rank.experts.size(), rank.bytes_from_trainer, rank.bytes_from_siblings);
  };
  std::vector<Ids> groups;
  for (std::uint64_t rank = 0; rank < ranks.size(); ++rank) {
    const auto alike = std::ranges::find_if(
        groups, [&](const Ids& group) { return amounts(group.front()) == amounts(rank); });
    (alike == groups.end() || ranks.size() <= kRanksListed ? groups.emplace_back() : *alike).push_back(rank);
  }
  return groups;
}

std::string experts_of(const Ids& group, const std::vector<core::RankPlan>& ranks) {
  const Ids& first = ranks[group.front()].experts;
  if (std::ranges::all_of(group, [&](std::uint64_t rank) { return ranks[rank].experts == first; })) {
    return format_ids(first);
  }
  std::vector<std::string> each;
  for (const std::uint64_t rank : group) {
    each.push_back(format_ids(ranks[rank].experts));
  }
  return fmt::format("{} each: {}", first.size(), abridge(std::move(each), " | "));
}

std::string ranks_section(const core::Plan& plan, const job::Job& job) {
  const std::vector<core::RankPlan>& ranks = plan.engine.ranks;
  std::vector<Row> rows{{"ranks", "holds", "from the trainer", "from siblings", "experts"}};
  for (const Ids& group : group_ranks(ranks)) {
    const core::RankPlan& rank = ranks[group.front()];
    rows.push_back({format_ids(group), format_bytes(rank.bytes), format_bytes(rank.bytes_from_trainer),
                    bytes_or_none(rank.bytes_from_siblings), experts_of(group, ranks)});
  }
  rows.push_back(
      {"total", "", format_bytes(plan.bytes_from_trainer()), bytes_or_none(plan.bytes_from_siblings()), ""});
  return fmt::format(
      "What each rank of an engine holds, and takes in an update\n{}\n{}", format_table(rows, "<>>><"),
      job.trainer.command.empty() ? "The trainer gives float32." : "Your trainer is taken to give float32.");
}

std::string memory_table(const core::MemoryPlan& memory) {
  std::vector<Row> rows;
  const auto add_row = [&](std::string_view name, auto cell_of) {
    Row& row = rows.emplace_back(Row{std::string(name)});
    std::ranges::transform(memory.groups, std::back_inserter(row), cell_of);
  };
  using Group = const core::DeviceGroup&;
  add_row("", [](Group group) {
    return group.count == 1 ? fmt::format("device {}", group.first)
                            : fmt::format("devices {}-{}", group.first, group.first + group.count - 1);
  });
  using enum core::Holding;
  for (const core::Holding holding : {staging, engine_weights, kv_cache, trainer_weights, optimizer}) {
    add_row(protocol::name_of(holding), [&](Group group) {
      return group.holdings.contains(holding) ? format_bytes(group.footprint.of(holding)) : "-";
    });
  }
  add_row("peak", [&](Group group) { return format_bytes(memory.peak_bytes(group)); });
  add_row("budget", [&](Group /*group*/) { return format_bytes(memory.budget); });
  add_row("shortfall", [&](Group group) { return bytes_or_none(memory.shortfall(group)); });
  return format_table(rows, "<>>");
}

std::string memory_section(const core::Plan& plan, const job::Job& job) {
  const core::MemoryPlan& memory = plan.memory;
  std::vector<std::string> lines{

      memory.offload ? "Engine and trainer take turns." : "Nothing is offloaded.",
      fmt::format("The budget is {}.{}", plan.hardware.budget_source,
                  job.cluster.memory ? "" : " Set cluster.memory to plan for another."),
      fmt::format("kv_cache is for {}answers of {}. Each token of the longest prompt adds {}.",
                  job.rollout.max_prompt_tokens
                      ? fmt::format("prompts of {} and ", *job.rollout.max_prompt_tokens)
                      : "",
                  count_of(job.rollout.max_new_tokens, "token"), format_bytes(plan.kv_bytes_per_position))};
  if (memory.trainer_at_floor) {
    lines.emplace_back(
        "Your trainer is counted at the least it could need: an equal share of the weights, and no "
        "optimizer.");
  }
  if (std::ranges::any_of(memory.groups, [&](const auto& group) { return memory.shortfall(group) > 0; })) {
    lines.emplace_back("The job does not fit, and baton run would refuse it.");
  }
  return fmt::format("Memory on each device, without activations\n{}\n{}", memory_table(memory),
                     paragraph(std::move(lines)));
}

std::string lifecycle_section(const core::Plan& plan) {
  std::vector<std::string> phases;
  for (const protocol::Phase phase : plan.lifecycle) {
    phases.emplace_back(protocol::name_of(phase));
    if (phase == protocol::Phase::verify) {
      phases.back() += fmt::format(" ({})", fmt::join(plan.checks, ", "));
    }
  }
  return fmt::format("An update\n  {}", fmt::join(phases, " -> "));
}

}  // namespace

std::string plan_text(const core::Plan& plan, const job::Job& job) {
  return fmt::format("{}\n\n{}\n\n{}\n\n{}\n\n{}", model_section(plan), cuts_section(plan.engine),
                     ranks_section(plan, job), memory_section(plan, job), lifecycle_section(plan));
}

}  // namespace baton::coordinator
