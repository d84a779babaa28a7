// The synchronous schedule against the asynchronous one, on simulated GPUs. docs/simulated-rollouts.md has
// the method.

#include <fmt/core.h>

#include <CLI/CLI.hpp>

#include "bench/schedules/cluster.hpp"
#include "bench/schedules/costs.hpp"

namespace {

using namespace baton::bench;

std::string to_json(const Figures& figures) {
  return fmt::format(
      R"({{"step_s": {:.1f}, "trained_tokens_per_s": {:.0f}, "busy": {:.4f}, "engines_busy": {:.4f}, )"
      R"("trainers_busy": {:.4f}, "engines_prefilling_again": {:.4f}, "mean_batch": {:.1f}, )"
      R"("long_share": {:.4f}, "max_lag": {}}})",
      figures.step_seconds, figures.trained_tokens_per_second, figures.busy, figures.engines_busy,
      figures.trainers_busy, figures.engines_prefilling_again, figures.mean_batch, figures.long_share,
      figures.max_lag);
}

void compare(const Experiment& experiment) {
  const Figures synchronous = simulate({.gpus = experiment.gpus, .steps = experiment.steps});
  const Figures asynchronous = simulate(experiment);
  fmt::print(
      R"([{{"case": "simulated-{}", "baton_s": {:.4f}, "floor_s": null, "peer": "synchronous schedule", "peer_s": {:.4f},
  "simulated": true, "max_staleness": {}, "trainer_gpus": {},
  "asynchronous": {},
  "synchronous": {}}}]
)",
      experiment.gpus, 1e6 / asynchronous.trained_tokens_per_second,
      1e6 / synchronous.trained_tokens_per_second, experiment.max_staleness, experiment.trainer_gpus,
      to_json(asynchronous), to_json(synchronous));
}

}  // namespace

int main(int argc, char** argv) try {
  CLI::App app(
      "Compares the schedules on simulated GPUs. Times are simulated seconds for a million trained tokens.");
  Experiment experiment{.gpus = 64, .max_staleness = 4, .steps = 16};
  app.add_option("--gpus", experiment.gpus)
      ->check(CLI::Range(2 * kGpusPerEngine, 4096))
      ->capture_default_str();
  app.add_option("--trainer-gpus", experiment.trainer_gpus, "Of the asynchronous schedule. Default: 3 in 8")
      ->check(CLI::PositiveNumber);
  app.add_option("--max-staleness", experiment.max_staleness)
      ->check(CLI::Range(1, 64))
      ->capture_default_str();
  app.add_option("--steps", experiment.steps, "Steps that are measured")
      ->check(CLI::Range(1, 10'000))
      ->capture_default_str();
  CLI11_PARSE(app, argc, argv);
  if (experiment.trainer_gpus == 0) {
    experiment.trainer_gpus =
        (experiment.gpus * 3 / 8 + kGpusPerEngine - 1) / kGpusPerEngine * kGpusPerEngine;
  }
  if (experiment.gpus % kGpusPerEngine != 0 || experiment.trainer_gpus % kGpusPerEngine != 0 ||
      experiment.trainer_gpus >= experiment.gpus) {
    fmt::print(stderr, "--gpus and --trainer-gpus must be multiples of {}, and leave some for engines\n",
               kGpusPerEngine);
    return 2;
  }
  compare(experiment);
  return 0;
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
