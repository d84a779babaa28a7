#pragma once

namespace baton::bench {

struct Experiment {
  int gpus;
  /// 0 has every GPU generate and train in turns.
  int trainer_gpus;
  int max_staleness;
  /// Those that are measured, after as many as it takes to fill the pipeline.
  int steps;
};

struct Figures {
  double step_seconds;
  /// Of answers. Prompts are computed too, and not counted.
  double trained_tokens_per_second;
  /// Shares of the time of all GPUs, of those with an engine, and of those with a trainer rank.
  double busy;
  double engines_busy;
  double trainers_busy;
  /// The part of `engines_busy` that a pause has caused.
  double engines_prefilling_again;
  /// While decoding.
  double mean_batch;
  /// Of the trained samples.
  double long_share;
  int max_lag;
};

/// Runs the real core against simulated engines, trainer ranks and a task. Throws if the job fails.
Figures simulate(const Experiment& experiment);

}  // namespace baton::bench
