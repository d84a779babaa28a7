#include <boost/json/parse.hpp>
#include <boost/json/serialize.hpp>

#include "coordinator/plan_report.hpp"

namespace baton::coordinator {
namespace {

namespace json = boost::json;

json::array list_of(const auto& items, auto convert) {
  json::array list;
  for (const auto& item : items) {
    list.emplace_back(convert(item));
  }
  return list;
}

json::array list_of(const auto& items) { return list_of(items, std::identity()); }

json::object rank_json(const core::RankPlan& rank) {
  return {{"bytes", rank.bytes},
          {"experts", list_of(rank.experts)},
          {"from_trainer", rank.bytes_from_trainer},
          {"from_siblings", rank.bytes_from_siblings}};
}

json::object quantized_json(const core::QuantizedTensors& group) {
  return {{"scheme", group.scheme},
          {"tensors", group.tensors},
          {"parameters", group.parameters},
          {"modules", list_of(group.modules)}};
}

json::object cuts_json(const core::EnginePlan& engine) {
  json::object cuts;
  for (const auto& [group, modules] : engine.cuts) {
    cuts[name_of(group)] = list_of(modules);
  }
  return cuts;
}

json::object memory_json(const core::Plan& plan) {
  const core::MemoryPlan& memory = plan.memory;
  const auto group_json = [&](const core::DeviceGroup& group) -> json::object {
    json::object owners;
    for (const core::Holding holding : group.holdings) {
      owners[protocol::name_of(holding)] = group.footprint.of(holding);
    }
    return {{"first", group.first},
            {"count", group.count},
            {"owners", owners},
            {"peak", memory.peak_bytes(group)},
            {"shortfall", memory.shortfall(group)}};
  };
  return {{"budget", memory.budget},
          {"budget_source", plan.hardware.budget_source},
          {"offload", memory.offload},
          {"trainer_at_floor", memory.trainer_at_floor},
          {"kv_cache_per_prompt_token", plan.kv_bytes_per_position},
          {"devices", list_of(memory.groups, group_json)}};
}

}  // namespace

std::string plan_json(const core::Plan& plan, const job::Job& job) {
  const core::Model& model = plan.model;
  return json::serialize(json::object{
      {"parameters", model.manifest.elements()},
      {"update", {{"restore", model.restores()}, {"finalize", model.finalizes()}}},
      {"lifecycle", list_of(plan.lifecycle, [](protocol::Phase phase) { return protocol::name_of(phase); })},
      {"checks", list_of(plan.checks)},
      {"moe_layers", list_of(model.manifest.architecture().moe_layers)},
      {"quantized", list_of(model.quantized, quantized_json)},
      {"engines", plan.placement.engines()},
      {"trainer_ranks", plan.placement.trainers},
      {"parallel", json::parse(job.engine.parallel)},
      {"cuts", cuts_json(plan.engine)},
      {"moved", {{"from_trainer", plan.bytes_from_trainer()}, {"from_siblings", plan.bytes_from_siblings()}}},
      {"memory", memory_json(plan)},
      {"ranks", list_of(plan.engine.ranks, rank_json)},
  });
}

}  // namespace baton::coordinator
