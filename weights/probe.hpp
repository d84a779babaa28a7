#pragma once

#include <optional>
#include <span>
#include <string>

#include "kernels/dtype.hpp"

namespace baton::weights {

/// How far the engine's log-probabilities are from the trainer's, both row-major [positions, candidates].
///
/// Each position's error is relative to the spread of the trainer's row, so that one tolerance serves a flat
/// new model and a sharp trained one. The lower quartile ignores positions where rounding chose another
/// expert.
double probe_distance(std::span<const float> trainer, std::span<const float> engine, std::size_t candidates);

/// Calibrated in docs/engine.md.
double default_probe_tolerance(kernels::DType dtype);

/// Nothing if the engine agrees with the trainer.
std::optional<std::string> probe_fault(std::span<const float> trainer, std::span<const float> engine,
                                       std::size_t candidates, double tolerance);

}  // namespace baton::weights
