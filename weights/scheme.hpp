#pragma once

#include <string_view>
#include <variant>
#include <vector>

#include "weights/box.hpp"

namespace baton::weights {

using Scheme = std::variant<kernels::IntScheme, kernels::Fp8Scheme>;

/// One of the matrices that a weight is quantized into.
struct Output {
  /// What takes the place of "weight" in the tensor's name.
  std::string_view suffix;
  kernels::DType dtype;
  /// The part of the weight that one element stands for. No cut may pass through it, unless it is a scale
  /// that spans the whole axis: then each rank holds a copy.
  Extent covers;

  /// The elements that stand for a box of the weight.
  Box part_for(const Box& weight) const;
};

/// The payload comes first. `weight_shape` is not among them, as it does not depend on the values.
std::vector<Output> outputs_of(const Scheme& scheme, kernels::DType dtype, Extent weight);

/// The smallest part of a weight that can be quantized alone, with the same result as within the whole.
Extent grain_of(const Scheme& scheme, Extent weight);

/// What the ends of an engine's cut must be multiples of, unless they are the weight's own.
Extent cut_step_of(const Scheme& scheme);

inline constexpr std::string_view kPackedSuffix = "weight_packed";
inline constexpr std::string_view kShapeSuffix = "weight_shape";

}  // namespace baton::weights
