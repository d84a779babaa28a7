#pragma once

#include <optional>
#include <string_view>

#include "weights/manifest.hpp"
#include "weights/parallel.hpp"

namespace baton::weights {

enum class Axis : std::uint8_t { rows, columns };

/// The output or input features that a rank holds of a linear layer, or of each expert's projections.
struct Cut {
  Group group;
  Axis axis;
  Range range;
};

/// False for a name with no layer index.
bool is_in_moe_layer(std::string_view name, const Architecture& architecture);

/// The matrix that a cut applies to: all of a parameter, or one projection of one of its experts.
Extent projection_of(const Parameter& parameter);

/// What tensor parallelism leaves a rank of a parameter that is used under `name`; nothing if all of it.
/// Throws CannotShard for a size that does not divide, or a cut through a quantization unit.
std::optional<Cut> cut_of(const Parameter& parameter, std::string_view name, const Architecture& architecture,
                          const Parallel& parallel, int rank);

}  // namespace baton::weights
