#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "weights/shard.hpp"

namespace baton::weights {

/// A model's quantization_config. One that is empty is still present, unlike None.
struct QuantizationConfig {
  /// Empty if the config names none.
  std::string quant_method;
};

/// Takes JSON text, of which "null" gives None. Throws std::invalid_argument for anything but a mapping.
std::optional<QuantizationConfig> parse_quantization_config(std::string_view json);

/// Whether an update ends with finalize. No other back end's hook is assumed safe to run, let alone twice.
bool requires_post_process_after_update(const std::optional<QuantizationConfig>& config);

/// Whether an update begins with restore.
bool requires_restore_before_update(const std::optional<QuantizationConfig>& config);

/// Why an engine cannot compute from the layout; nothing if it can.
std::optional<std::string> layout_obstacle(const Shard& shard,
                                           const std::optional<QuantizationConfig>& config,
                                           kernels::Layout layout);

}  // namespace baton::weights
