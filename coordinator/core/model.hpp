#pragma once

#include <string>
#include <vector>

#include "coordinator/job/load.hpp"
#include "protocol/messages.hpp"
#include "weights/manifest.hpp"
#include "weights/post_process.hpp"

namespace baton::core {

/// The tensors that share a scheme.
struct QuantizedTensors {
  /// Such as "int4, symmetric, in groups of 32".
  std::string scheme;
  std::uint64_t tensors;
  std::uint64_t parameters;
  std::vector<std::string> modules;
};

/// The whole model, as the task process described it.
struct Model {
  weights::Manifest manifest;
  std::optional<weights::QuantizationConfig> config;
  std::vector<QuantizedTensors> quantized;

  bool restores() const { return weights::requires_restore_before_update(config); }
  bool finalizes() const { return weights::requires_post_process_after_update(config); }
};

/// Throws job::BadInput.
Model read_model(const protocol::Described& described, const job::Origins& origins);

/// Adds a parameter's module, named as within its layer, unless it is there already.
void note_module(std::vector<std::string>& modules, std::string_view parameter);

}  // namespace baton::core
