#pragma once

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <string>
#include <vector>

namespace baton::core {

/// A dense layer, if asked for, and a layer of 8 experts. Every matrix is 128 x 128 in bfloat16, except that
/// k_proj and v_proj have 2 of the 4 heads. The scheme, as JSON, is the experts'.
inline std::string small_manifest(bool dense_layer = true, std::string_view scheme = "null") {
  std::vector<std::string> parameters;
  const auto add_matrix = [&](std::string_view name, int rows) {
    parameters.push_back(fmt::format(
        R"({{"name": "{0}.weight", "dtype": "bfloat16", "shape": [{1}, 128], "role": "plain", "aliases": [],
             "tensors": [{{"name": "{0}.weight", "shape": [{1}, 128]}}]}})",
        name, rows));
  };
  const auto add_experts = [&](std::string_view name, std::string_view role,
                               const std::vector<std::string_view>& parts) {
    std::vector<std::string> tensors;
    for (int expert = 0; expert < 8; ++expert) {
      for (const std::string_view part : parts) {
        tensors.push_back(fmt::format(
            R"({{"name": "model.layers.1.mlp.experts.{}.{}.weight", "shape": [128, 128]}})", expert, part));
      }
    }
    parameters.push_back(fmt::format(
        R"({{"name": "model.layers.1.mlp.experts.{}", "dtype": "bfloat16", "shape": [8, {}, 128], "role": "{}",
             "aliases": [], "scheme": {}, "tensors": [{}]}})",
        name, 128 * parts.size(), role, scheme, fmt::join(tensors, ",")));
  };
  add_matrix("model.embed_tokens", 128);
  add_matrix("model.layers.1.self_attn.q_proj", 128);
  add_matrix("model.layers.1.self_attn.k_proj", 64);
  add_matrix("model.layers.1.self_attn.v_proj", 64);
  add_matrix("model.layers.1.self_attn.o_proj", 128);
  add_matrix("lm_head", 128);
  if (dense_layer) {
    for (const char* name : {"gate_proj", "up_proj", "down_proj"}) {
      add_matrix(fmt::format("model.layers.0.mlp.{}", name), 128);
    }
  }
  add_experts("gate_up_proj", "w13", {"gate_proj", "up_proj"});
  add_experts("down_proj", "w2", {"down_proj"});
  return fmt::format(
      R"({{"parameters": [{}], "architecture": {{"attention_heads": 4, "kv_heads": 2, "moe_layers": [1]}}}})",
      fmt::join(parameters, ","));
}

}  // namespace baton::core
