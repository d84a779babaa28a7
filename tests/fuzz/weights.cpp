#include <fmt/core.h>

#include <optional>

#include "tests/fuzz/targets.hpp"
#include "weights/post_process.hpp"

namespace baton::fuzz {
namespace {

using namespace weights;

template <class Parser>
auto unless_refused(const Parser& parse, std::string_view input) -> std::optional<decltype(parse(input))> {
  try {
    return parse(input);
  } catch (const std::exception&) {
    return std::nullopt;
  }
}

void check_manifest(const Manifest& manifest) {
  double elements = 0;
  for (const Parameter& parameter : manifest.parameters()) {
    double product = 1;
    for (const std::uint64_t size : parameter.tensors.shape) {
      product *= static_cast<double>(size);
    }
    elements += product;
    const Tensor& last = manifest.tensors().at(parameter.tensors.first + parameter.tensors.count - 1);
    require(last.rows.end() == parameter.matrix.rows, "a parameter's tensors tile it");
    require(manifest.find(parameter.name) != nullptr, "a parameter is found by its name");
    if (parameter.scheme) {
      for (const Output& output : outputs_of(*parameter.scheme, parameter.dtype, parameter.tensor_extent())) {
        require(output.covers.rows > 0 && output.covers.columns > 0, "a scale covers something");
      }
    }
  }
  require(static_cast<double>(manifest.bytes()) >= elements * 0.999, "a size does not wrap around");
}

void check_parallel(const Parallel& parallel) {
  for (const Group group : kGroups) {
    const int size = parallel.size_of(group);
    require(size <= parallel.ranks && parallel.ranks % size == 0, "the ranks fall into whole groups");
  }
}

/// Each input goes to all three parsers.
bool check(std::string_view input) {
  const auto manifest = unless_refused(Manifest::parse, input);
  const auto parallel = unless_refused(Parallel::parse, input);
  const auto config = unless_refused(parse_quantization_config, input);
  if (manifest) {
    check_manifest(*manifest);
  }
  if (parallel) {
    check_parallel(*parallel);
  }
  return manifest || parallel || (config && *config && !(*config)->quant_method.empty());
}

Inputs seeds() {
  Inputs inputs{R"({"quant_method":"fp8","weight_block_size":[128,128]})",
                R"({"ranks":4,"tp":2,"ep":4,"mlp_tp":2,"o_proj_tp":1,"lm_head_tp":4,"embedding_tp":2,)"
                R"("expert_placement":"round_robin"})"};
  for (const char* scheme : {"null", R"({"kind":"int","bits":4,"group_size":32,"symmetric":false})",
                             R"({"kind":"fp8","block":[128,128],"ue8m0":false})"}) {
    inputs.push_back(fmt::format(
        R"({{"parameters":[{{"name":"w13","dtype":"bfloat16","shape":[1,256,128],"role":"w13","aliases":[],)"
        R"("scheme":{},"tensors":[{{"name":"gate.weight","shape":[128,128]}},)"
        R"({{"name":"up.weight","shape":[128,128]}}]}}]}})",
        scheme));
  }
  inputs.emplace_back(
      R"({"parameters":[{"name":"embed","dtype":"float32","shape":[4,2],"role":"plain","aliases":["head"],)"
      R"("tensors":[{"name":"embed","shape":[4,2]}]}],)"
      R"("architecture":{"attention_heads":2,"kv_heads":1,"moe_layers":[0]}})");
  return inputs;
}

}  // namespace

Target weights_target() { return {check, seeds}; }

}  // namespace baton::fuzz
