#pragma once

#include <fmt/format.h>

#include <string>
#include <vector>

#include "weights/plan.hpp"

namespace baton::weights {

/// A tied embedding, an FP32 bias, an empty tensor, and one layer of fused experts.
inline std::string tiny_manifest_json(int experts, int hidden, int width) {
  std::vector<std::string> w13;
  std::vector<std::string> w2;
  for (int expert = 0; expert < experts; ++expert) {
    for (const char* half : {"gate", "up"}) {
      w13.push_back(
          fmt::format(R"({{"name": "experts.{}.{}", "shape": [{}, {}]}})", expert, half, width, hidden));
    }
    w2.push_back(fmt::format(R"({{"name": "experts.{}.down", "shape": [{}, {}]}})", expert, hidden, width));
  }
  return fmt::format(
      R"({{"parameters": [
        {{"name": "embed", "dtype": "bfloat16", "shape": [16, {1}], "role": "plain", "aliases": ["head"],
          "tensors": [{{"name": "embed", "shape": [16, {1}]}}]}},
        {{"name": "bias", "dtype": "float32", "shape": [{0}], "role": "plain", "aliases": [],
          "tensors": [{{"name": "bias", "shape": [{0}]}}]}},
        {{"name": "empty", "dtype": "bfloat16", "shape": [0], "role": "plain", "aliases": [],
          "tensors": [{{"name": "empty", "shape": [0]}}]}},
        {{"name": "w13", "dtype": "bfloat16", "shape": [{0}, {3}, {1}], "role": "w13", "aliases": [],
          "tensors": [{4}]}},
        {{"name": "w2", "dtype": "bfloat16", "shape": [{0}, {1}, {2}], "role": "w2", "aliases": [],
          "tensors": [{5}]}}]}})",
      experts, hidden, width, 2 * width, fmt::join(w13, ","), fmt::join(w2, ","));
}

inline Manifest tiny_manifest(int experts = 2, int hidden = 128) {
  return Manifest::parse(tiny_manifest_json(experts, hidden, 128));
}

/// An FP32 trainer's view of the model.
inline std::vector<Source> master_weights(const Manifest& manifest) {
  std::vector<Source> sources;
  for (const Parameter& parameter : manifest.parameters()) {
    sources.push_back({parameter.name, "float32", parameter.tensors.shape});
  }
  return sources;
}

}  // namespace baton::weights
