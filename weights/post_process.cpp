#include "weights/post_process.hpp"

#include <fmt/core.h>

#include <boost/json/parse.hpp>
#include <stdexcept>

#include "weights/working_memory.hpp"

namespace baton::weights {

std::optional<QuantizationConfig> parse_quantization_config(std::string_view json) {
  const boost::json::value config = boost::json::parse(json);
  if (config.is_null()) {
    return std::nullopt;
  }
  if (!config.is_object()) {
    throw std::invalid_argument("quantization_config is neither null nor a mapping");
  }
  const auto* method = config.get_object().if_contains("quant_method");
  if (method == nullptr || method->is_null()) {
    return QuantizationConfig{};
  }
  if (!method->is_string()) {
    throw std::invalid_argument("quant_method is not text");
  }
  return QuantizationConfig{std::string(method->get_string())};
}

bool requires_post_process_after_update(const std::optional<QuantizationConfig>& config) {
  return !config || config->quant_method == "compressed-tensors";
}

bool requires_restore_before_update(const std::optional<QuantizationConfig>& config) {
  return config && requires_post_process_after_update(config);
}

std::optional<std::string> layout_obstacle(const Shard& shard,
                                           const std::optional<QuantizationConfig>& config,
                                           kernels::Layout layout) {
  if (layout == kernels::Layout::canonical) {
    return std::nullopt;
  }
  if (!requires_post_process_after_update(config)) {
    return fmt::format("the {} layout needs finalize, which this quantization_config skips", name_of(layout));
  }
  bool has_experts = false;
  for (const HeldParameter& held : shard.parameters()) {
    if (!held.parameter->role) {
      continue;
    }
    has_experts = true;
    const auto turning = turning_of(held, layout);
    if (!turning || turning->layout != layout) {
      return fmt::format("{} is quantized, and the {} layout is for unquantized experts", held.names.front(),
                         name_of(layout));
    }
    if (const auto obstacle = kernels::layout_obstacle(turning->shape, layout)) {
      return fmt::format("{}: {}", held.names.front(), *obstacle);
    }
  }
  if (!has_experts) {
    return fmt::format("the model has no fused experts to put in the {} layout", name_of(layout));
  }
  return std::nullopt;
}

}  // namespace baton::weights
