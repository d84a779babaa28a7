#pragma once

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <string>
#include <vector>

#include "weights/plan.hpp"

namespace baton::weights {

/// Writes a manifest's JSON.
class ManifestText {
 public:
  void add(std::string_view name, const Shape& shape, std::string_view scheme = "null",
           std::string_view dtype = "bfloat16", std::string_view aliases = "") {
    parameters_.push_back(fmt::format(
        R"({{"name": "{}", "dtype": "{}", "shape": [{}], "role": "plain", "aliases": [{}], "scheme": {},
             "tensors": [{}]}})",
        name, dtype, fmt::join(shape, ","), aliases, scheme, tensor(name, shape)));
  }

  /// With `fused`, the checkpoint has each parameter as one tensor with no expert id.
  void add_experts(std::string_view owner, std::uint64_t experts, std::uint64_t hidden, std::uint64_t width,
                   std::string_view scheme = "null", bool fused = false) {
    const auto add_role = [&](std::string_view role, const Shape& each,
                              std::vector<std::string_view> halves) {
      const std::string name = fmt::format("{}.{}", owner, role);
      const Shape shape{experts, each[0] * halves.size(), each[1]};
      std::vector<std::string> tensors;
      tensors.reserve(experts * halves.size());
      for (std::uint64_t index = 0; index < experts * halves.size(); ++index) {
        tensors.push_back(tensor(
            fmt::format("{}.{}.{}.weight", owner, index / halves.size(), halves[index % halves.size()]),
            each));
      }
      parameters_.push_back(fmt::format(
          R"({{"name": "{}", "dtype": "bfloat16", "shape": [{}], "role": "{}", "aliases": [], "scheme": {},
               "tensors": [{}]}})",
          name, fmt::join(shape, ","), role, scheme,
          fused ? tensor(name, shape) : fmt::to_string(fmt::join(tensors, ","))));
    };
    add_role("w13", {width, hidden}, {"gate", "up"});
    add_role("w2", {hidden, width}, {"down"});
  }

  Manifest parse(std::string_view architecture = "null") const {
    return Manifest::parse(fmt::format(R"({{"parameters": [{}], "architecture": {}}})",
                                       fmt::join(parameters_, ","), architecture));
  }

 private:
  static std::string tensor(std::string_view name, const Shape& shape) {
    return fmt::format(R"({{"name": "{}", "shape": [{}]}})", name, fmt::join(shape, ","));
  }

  std::vector<std::string> parameters_;
};

/// A tied embedding, an FP32 bias, an empty tensor, and one layer of fused experts.
inline Manifest tiny_manifest(std::uint64_t experts = 2, std::uint64_t hidden = 128) {
  ManifestText text;
  text.add("embed", {16, hidden}, "null", "bfloat16", R"("head")");
  text.add("bias", {experts}, "null", "float32");
  text.add("empty", {0});
  text.add_experts("experts", experts, hidden, 128);
  return text.parse();
}

struct Decoder {
  /// Of every projection, as JSON.
  std::string scheme = "null";
  std::uint64_t experts = 10;
  bool fused = false;
  bool tied = false;
};

/// A dense layer and an MoE layer. The hidden size and every width are 128, 8 heads of 16 share 2 KV heads,
/// and the vocabulary of 70 is no multiple of anything.
inline Manifest decoder_manifest(const Decoder& model = {}) {
  ManifestText text;
  text.add("model.embed_tokens.weight", {70, 128}, "null", "bfloat16",
           model.tied ? R"("lm_head.weight")" : "");
  const auto add_linear = [&](std::string_view name, std::uint64_t rows) {
    text.add(fmt::format("model.layers.{}.weight", name), {rows, 128}, model.scheme);
  };
  add_linear("0.self_attn.q_proj", 128);
  text.add("model.layers.0.self_attn.q_proj.bias", {128});
  add_linear("0.self_attn.k_proj", 32);
  add_linear("0.self_attn.kv_a_proj_with_mqa", 41);
  add_linear("0.self_attn.o_proj", 128);
  text.add("model.layers.0.self_attn.o_proj.bias", {128});
  for (const char* name : {"0.mlp.up_proj", "0.mlp.down_proj", "1.mlp.shared_experts.up_proj"}) {
    add_linear(name, 128);
  }
  text.add("model.layers.1.mlp.gate.weight", {model.experts, 128}, "null", "float32");
  text.add_experts("model.layers.1.mlp.experts", model.experts, 128, 128, model.scheme, model.fused);
  if (!model.tied) {
    text.add("lm_head.weight", {70, 128}, model.scheme);
  }
  return text.parse(R"({"attention_heads": 8, "kv_heads": 2, "moe_layers": [1]})");
}

inline std::string int_scheme(int bits, std::string_view group_size, bool symmetric) {
  return fmt::format(R"({{"kind": "int", "bits": {}, "group_size": {}, "symmetric": {}}})", bits, group_size,
                     symmetric);
}

inline std::string fp8_scheme(std::string_view block, bool ue8m0 = false) {
  return fmt::format(R"({{"kind": "fp8", "block": {}, "ue8m0": {}}})", block, ue8m0);
}

/// Every tensor-parallel size is `tp`.
inline Parallel parallel_of(int ranks, int tp, int ep = 1) { return {ranks, tp, ep, tp, tp, tp, tp}; }

/// An FP32 trainer's view of the model.
inline Offer master_weights(const Manifest& manifest) {
  Offer sources;
  for (const Parameter& parameter : manifest.parameters()) {
    sources.push_back({parameter.name, "float32", parameter.tensors.shape});
  }
  return sources;
}

}  // namespace baton::weights
