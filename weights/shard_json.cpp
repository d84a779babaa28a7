#include <boost/json/serialize.hpp>
#include <boost/json/value_from.hpp>

#include "weights/shard.hpp"

namespace baton::weights {
namespace {

namespace json = boost::json;

json::value describe(const Parallel& parallel) {
  json::object sizes{{"ranks", parallel.ranks},
                     {"ep", parallel.ep},
                     {"expert_placement", parallel.round_robin ? "round_robin" : "linear"}};
  for (const Group group : kGroups) {
    sizes[name_of(group)] = parallel.size_of(group);
  }
  return sizes;
}

json::value describe(const Scheme& scheme) {
  if (const auto* packing = std::get_if<kernels::IntScheme>(&scheme)) {
    return {{"kind", "int"},
            {"bits", packing->bits},
            {"group_size", json::value_from(packing->group_size)},
            {"symmetric", packing->symmetric}};
  }
  const auto& [block, ue8m0] = std::get<kernels::Fp8Scheme>(scheme);
  return {{"kind", "fp8"},
          {"block", block ? json::value_from(Shape{block->rows, block->columns}) : json::value()},
          {"ue8m0", ue8m0}};
}

json::value describe(const Cut& cut) {
  return {{"group", name_of(cut.group)},
          {"axis", cut.axis == Axis::rows ? "rows" : "columns"},
          {"start", cut.range.start},
          {"size", cut.range.size}};
}

Shape shape_of(const StoredArray& array, const HeldParameter& held) {
  if (!held.parameter->scheme) {
    return held.shape;
  }
  return array.suffix == kShapeSuffix ? Shape{array.count, array.extent.columns}
                                      : Shape{array.count, array.extent.rows, array.extent.columns};
}

json::value describe(const HeldParameter& held) {
  const Parameter& parameter = *held.parameter;
  json::object arrays;
  for (const StoredArray& array : held.arrays) {
    arrays[array.suffix] = {{"offset", array.offset},
                            {"dtype", name_of(array.dtype)},
                            {"shape", json::value_from(shape_of(array, held))}};
  }
  return {{"name", held.names.front()},
          {"aliases", json::array(held.names.begin() + 1, held.names.end())},
          {"dtype", name_of(parameter.dtype)},
          {"shape", json::value_from(held.shape)},
          {"role", parameter.role ? name_of(*parameter.role) : "plain"},
          {"scheme", parameter.scheme ? describe(*parameter.scheme) : json::value()},
          {"cut", held.cut ? describe(*held.cut) : json::value()},
          {"arrays", arrays}};
}

}  // namespace

std::string Shard::to_json() const {
  json::array parameters;
  for (const HeldParameter& held : parameters_) {
    parameters.push_back(describe(held));
  }
  return json::serialize(json::object{{"rank", rank_},
                                      {"parallel", describe(parallel_)},
                                      {"experts", json::value_from(experts_)},
                                      {"parameters", std::move(parameters)}});
}

}  // namespace baton::weights
