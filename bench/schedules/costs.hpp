#pragma once

#include <cstdint>

// A dense model of 32 billion parameters in BF16, on GPUs like the H100. docs/simulated-rollouts.md has the
// reasons. Times are in seconds.
namespace baton::bench {

inline constexpr double kParameters = 32e9;
inline constexpr double kWeightBytes = 2 * kParameters;
/// Keys and values of 64 layers, each with 8 heads of 128.
inline constexpr double kKvBytesPerToken = 2.0 * 64 * 8 * 128 * 2;

inline constexpr int kGpusPerEngine = 4;
inline constexpr int kMaxBatch = 128;
inline constexpr double kEngineBytesPerSecond = kGpusPerEngine * 0.7 * 3.35e12;
inline constexpr double kEngineFlops = kGpusPerEngine * 0.5 * 989e12;
inline constexpr double kEngineKvBytes = kGpusPerEngine * 0.9 * 80e9 - kWeightBytes;
inline constexpr double kTrainerFlops = 0.4 * 989e12;

inline constexpr double kUpdateSeconds = 2;
inline constexpr double kSleepOrWakeSeconds = 0.5;
inline constexpr double kRewardSeconds = 0.2;
inline constexpr double kMessageSeconds = 0.001;

/// One token for each of `batch` sequences, which have `context` tokens in all.
constexpr double decode_seconds(double batch, double context) {
  return (kWeightBytes + context * kKvBytesPerToken) / kEngineBytesPerSecond +
         batch * 2 * kParameters / kEngineFlops;
}
constexpr double prefill_seconds(double tokens) { return tokens * 2 * kParameters / kEngineFlops; }
/// On one GPU.
constexpr double train_seconds(double tokens) { return tokens * 6 * kParameters / kTrainerFlops; }

/// So that the samples of 1,024 GPUs fit in memory, a token that the core sees stands for this many. It makes
/// a pause and an admission wait longer than they would.
inline constexpr int kTokensPerBlock = 16;
inline constexpr int kPromptBlocks = 16;
inline constexpr int kShortestBlocks = 12;
inline constexpr int kLongestShortBlocks = 20;
inline constexpr int kOneLongIn = 32;
inline constexpr int kLongFactor = 50;
inline constexpr int kSamplesPerPrompt = 8;
inline constexpr int kPromptsPerGpu = 8;

constexpr int blocks_of_answer(std::uint64_t seed) {
  const auto blocks =
      kShortestBlocks + static_cast<int>(seed / kOneLongIn % (kLongestShortBlocks - kShortestBlocks + 1));
  return seed % kOneLongIn == 0 ? kLongFactor * blocks : blocks;
}

}  // namespace baton::bench
