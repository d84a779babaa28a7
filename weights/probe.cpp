#include "weights/probe.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <numeric>
#include <vector>

namespace baton::weights {
namespace {

double mean(std::span<const float> row) {
  return std::accumulate(row.begin(), row.end(), 0.0) / static_cast<double>(row.size());
}

double row_distance(std::span<const float> trainer, std::span<const float> engine) {
  // Keeps a model whose outputs are all equal from dividing by zero.
  constexpr double kLeastSpread = 1e-6;
  const double trainer_mean = mean(trainer);
  const double engine_mean = mean(engine);
  double error = 0;
  double spread = 0;
  for (std::size_t index = 0; index < trainer.size(); ++index) {
    const double expected = trainer[index] - trainer_mean;
    error += std::pow(engine[index] - engine_mean - expected, 2);
    spread += expected * expected;
  }
  return std::sqrt(error / std::max(spread, kLeastSpread));
}

bool all_finite(std::span<const float> values) {
  return std::ranges::all_of(values, [](float value) { return std::isfinite(value); });
}

}  // namespace

double probe_distance(std::span<const float> trainer, std::span<const float> engine, std::size_t candidates) {
  std::vector<double> distances;
  for (std::size_t start = 0; start < trainer.size(); start += candidates) {
    distances.push_back(row_distance(trainer.subspan(start, candidates), engine.subspan(start, candidates)));
  }
  std::ranges::sort(distances);
  return distances[distances.size() / 4];
}

double default_probe_tolerance(kernels::DType dtype) {
  return dtype == kernels::DType::float32 ? 0.01 : 0.06;
}

std::optional<std::string> probe_fault(std::span<const float> trainer, std::span<const float> engine,
                                       std::size_t candidates, double tolerance) {
  if (trainer.empty() || trainer.size() != engine.size() || trainer.size() % candidates != 0) {
    return fmt::format("the trainer gave {} log-probabilities and the engine {}", trainer.size(),
                       engine.size());
  }
  if (!all_finite(trainer) || !all_finite(engine)) {
    return fmt::format("the {}'s log-probabilities are not finite",
                       all_finite(trainer) ? "engine" : "trainer");
  }
  const double distance = probe_distance(trainer, engine, candidates);
  if (distance <= tolerance) {
    return std::nullopt;
  }
  return fmt::format(
      "the engine's log-probabilities are {:.3g} from the trainer's, and update.probe_tolerance is {}",
      distance, tolerance);
}

}  // namespace baton::weights
