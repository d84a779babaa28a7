#include "weights/scheme.hpp"

#include <numeric>

namespace baton::weights {
namespace {

using kernels::DType;
using kernels::Fp8Scheme;
using kernels::IntScheme;

std::uint64_t codes_per_word(const IntScheme& scheme) { return 32 / scheme.bits; }

Range covering(Range range, std::uint64_t step) {
  const std::uint64_t first = range.start / step;
  return {first, range.size == 0 ? 0 : ceil_div(range.end(), step) - first};
}

}  // namespace

Box Output::part_for(const Box& weight) const {
  return {covering(weight.rows, covers.rows), covering(weight.columns, covers.columns)};
}

std::vector<Output> outputs_of(const Scheme& scheme, DType dtype, Extent weight) {
  if (const auto* fp8 = std::get_if<Fp8Scheme>(&scheme)) {
    return {{"weight", DType::float8_e4m3, {1, 1}},
            {fp8->block ? "weight_scale_inv" : "weight_scale", DType::float32, fp8->block.value_or(weight)}};
  }
  const auto& packing = std::get<IntScheme>(scheme);
  const std::uint64_t group = packing.group_size.value_or(weight.columns);
  std::vector<Output> outputs{{kPackedSuffix, DType::int32, {1, codes_per_word(packing)}},
                              {"weight_scale", dtype, {1, group}}};
  if (!packing.symmetric) {
    outputs.push_back({"weight_zero_point", DType::int32, {codes_per_word(packing), group}});
  }
  return outputs;
}

Extent grain_of(const Scheme& scheme, Extent weight) {
  if (const auto* fp8 = std::get_if<Fp8Scheme>(&scheme)) {
    return fp8->block.value_or(weight);
  }
  const Extent step = cut_step_of(scheme);
  return {step.rows, std::get<IntScheme>(scheme).group_size ? step.columns : weight.columns};
}

Extent cut_step_of(const Scheme& scheme) {
  if (const auto* fp8 = std::get_if<Fp8Scheme>(&scheme)) {
    return fp8->block.value_or(Extent{1, 1});
  }
  const auto& packing = std::get<IntScheme>(scheme);
  const std::uint64_t word = codes_per_word(packing);
  return {packing.symmetric ? 1 : word, std::lcm(word, packing.group_size.value_or(1))};
}

}  // namespace baton::weights
