#include "coordinator/core/model.hpp"

#include <fmt/core.h>

#include <algorithm>

namespace baton::core {
namespace {

std::string describe(const kernels::IntScheme& scheme) {
  return fmt::format("int{}, {}, {}", scheme.bits, scheme.symmetric ? "symmetric" : "asymmetric",
                     scheme.group_size ? fmt::format("in groups of {}", *scheme.group_size) : "by channel");
}

std::string describe(const kernels::Fp8Scheme& scheme) {
  return fmt::format("FP8 e4m3, {}{}",
                     scheme.block
                         ? fmt::format("in blocks of {} x {}", scheme.block->rows, scheme.block->columns)
                         : "by tensor",
                     scheme.ue8m0 ? ", with ue8m0 scales" : "");
}

std::vector<QuantizedTensors> group_by_scheme(const weights::Manifest& manifest) {
  std::vector<QuantizedTensors> groups;
  for (const weights::Parameter& parameter : manifest.parameters()) {
    if (!parameter.scheme) {
      continue;
    }
    const std::string scheme = std::visit([](const auto& kind) { return describe(kind); }, *parameter.scheme);
    const auto found = std::ranges::find(groups, scheme, &QuantizedTensors::scheme);
    QuantizedTensors& group = found != groups.end() ? *found : groups.emplace_back(QuantizedTensors{scheme});
    group.tensors += parameter.tensors.count;
    group.parameters += parameter.matrix.rows * parameter.matrix.columns;
    note_module(group.modules, parameter.name);
  }
  return groups;
}

auto parse_or_blame(auto parse, const protocol::Json& json, std::string_view key,
                    const job::Origins& origins) {
  try {
    return parse(json.text);
  } catch (const std::invalid_argument& error) {
    throw origins.blame(key, error.what());
  }
}

}  // namespace

Model read_model(const protocol::Described& described, const job::Origins& origins) {
  Model model{parse_or_blame(weights::Manifest::parse, described.manifest, "model.path", origins),
              parse_or_blame(weights::parse_quantization_config, described.quantization_config,
                             "model.quantization_config", origins)};
  model.quantized = group_by_scheme(model.manifest);
  return model;
}

void note_module(std::vector<std::string>& modules, std::string_view parameter) {
  constexpr std::string_view kLayers = "layers.";
  if (const auto layers = parameter.find(kLayers); layers != std::string_view::npos) {
    parameter.remove_prefix(parameter.find('.', layers + kLayers.size()) + 1);
  }
  if (parameter.ends_with(".weight") || parameter.ends_with(".bias")) {
    parameter = parameter.substr(0, parameter.rfind('.'));
  }
  if (std::ranges::find(modules, parameter) == modules.end()) {
    modules.emplace_back(parameter);
  }
}

}  // namespace baton::core
