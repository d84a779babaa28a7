// BATON_SIMULATIONS sets how many seeds are run, and BATON_FIRST_SEED the first of them.

#include "tests/simulation/simulation.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <iterator>
#include <sstream>

#include "tests/scenario/scenario.hpp"
#include "tests/simulation/setup.hpp"

namespace baton::simulation {
namespace {

using scenario::Lines;
using scenario::Words;

constexpr std::uint64_t kDefaultSeeds = 10'000;
/// The rarest branch runs several times in this many.
constexpr std::uint64_t kSeedsForEveryBranch = 500;
constexpr int kFailuresShown = 5;

std::uint64_t from_environment(const char* name, std::uint64_t otherwise) {
  const char* value = std::getenv(name);
  return value != nullptr ? std::stoull(value) : otherwise;
}

std::string describe(const Violation& violation) {
  return fmt::format("broken promise '{}': {}", violation.promise, violation.detail);
}

std::string as_scenario(std::uint64_t seed, const Outcome& failing) {
  const Outcome small = simulate(shrink(failing).script, Detail::outline);
  std::string text =
      fmt::format("# Seed {}, {}\n{}", seed, describe(*small.violation), to_text(small.script));
  for (const std::string& line : small.trace) {
    text += fmt::format("  {}\n", line);
  }
  return text;
}

Script read_script(const std::string& text) {
  Script script;
  std::istringstream lines(text);
  for (std::string line; std::getline(lines, line) && line != "> run";) {
    std::istringstream words(line.substr(2));
    read_command({std::istream_iterator<std::string>(words), {}}, script);
  }
  return script;
}

TEST(Simulation, NoSeedBreaksAPromise) {
  const std::uint64_t first = from_environment("BATON_FIRST_SEED", 0);
  const std::uint64_t seeds = from_environment("BATON_SIMULATIONS", kDefaultSeeds);
  Tally tally{};
  int failures = 0;
  for (std::uint64_t seed = first; seed < first + seeds; ++seed) {
    const Outcome outcome = simulate(seed);
    if (outcome.violation) {
      ADD_FAILURE() << as_scenario(seed, outcome);
      ASSERT_LT(++failures, kFailuresShown) << "later seeds were not run";
    }
    std::ranges::transform(tally, outcome.tally, tally.begin(), std::plus());
  }
  for (std::size_t branch = 0; branch < tally.size(); ++branch) {
    const char* name = protocol::name_of(static_cast<Branch>(branch));
    fmt::print("{:>22} {}\n", name, tally[branch]);
    EXPECT_TRUE(tally[branch] > 0 || seeds < kSeedsForEveryBranch) << name << " never ran";
  }
}

TEST(Simulation, ASeedReplaysExactlyAndSoDoesItsScript) {
  std::size_t mishaps = 0;
  for (std::uint64_t seed = 0; seed < 100; ++seed) {
    const Outcome outcome = simulate(seed, Detail::everything);
    const std::string text = to_text(outcome.script);
    ASSERT_TRUE(simulate(seed, Detail::everything) == outcome) << text;
    ASSERT_TRUE(simulate(read_script(text), Detail::everything) == outcome) << text;
    ASSERT_TRUE(simulate(seed).script == outcome.script) << "tracing has changed the run of\n" << text;
    mishaps += outcome.script.mishaps.size();
  }
  EXPECT_GT(mishaps, 100U);
}

template <class Enum>
std::vector<Enum> all_up_to(Enum last) {
  std::vector<Enum> values;
  for (int value = 0; value <= static_cast<int>(last); ++value) {
    values.push_back(static_cast<Enum>(value));
  }
  return values;
}

std::vector<protocol::Fault> every_fault_in(const Shape& shape) {
  using namespace protocol;
  std::vector<Fault> faults;
  for (const Phase phase : all_up_to(Phase::checkpoint)) {
    for (const FaultAction action : all_up_to(FaultAction::delay)) {
      for (const PeerRole role : all_up_to(PeerRole::trainer)) {
        for (int device = 0; device < shape.devices; ++device) {
          faults.push_back(
              {phase, device, Version{1}, action, action == FaultAction::delay ? 1.0 : 0.0, role});
        }
      }
    }
  }
  std::erase_if(faults, [&](const Fault& fault) { return !is_sound(shape, fault); });
  return faults;
}

TEST(Simulation, EveryFaultFiresOnceAndTheJobGetsDone) {
  // Under this quantization, with offloading, every phase comes.
  for (Shape shape :
       {Shape{.devices = 2}, Shape{.devices = 2, .engine_ranks = 2},
        Shape{.devices = 3, .trainer_devices = 1}, Shape{.devices = 2, .engine_ranks = 2, .servers = 1},
        Shape{.devices = 3, .trainer_devices = 1, .engine_ranks = 2, .servers = 1},
        Shape{.devices = 2, .max_tokens = 3, .max_staleness = 1}}) {
    shape.offload = 1;
    shape.compressed_tensors = 1;
    shape.max_restarts = kGenerousRestarts;
    for (const protocol::Fault& fault : every_fault_in(shape)) {
      const Outcome outcome = simulate(Script{shape, {fault}});
      ASSERT_FALSE(outcome.violation) << describe(*outcome.violation) << '\n' << to_text(outcome.script);
      EXPECT_EQ(outcome.tally[static_cast<std::size_t>(Branch::rehearsed_fault)], 1U)
          << to_text(outcome.script);
    }
  }
}

class SimulatedScenario : public testing::TestWithParam<std::string> {};

TEST_P(SimulatedScenario, Runs) {
  Script script;
  scenario::check(GetParam(), [&](const Words& words) {
    if (words.at(0) != "run") {
      read_command(words, script);
      return Lines();
    }
    const Outcome outcome =
        simulate(script, scenario::has(words, "verbose") ? Detail::everything : Detail::outline);
    EXPECT_FALSE(outcome.violation) << describe(*outcome.violation);
    EXPECT_EQ(outcome.script.mishaps.size(), script.mishaps.size()) << "a mishap's cue never came";
    return outcome.trace;
  });
}

INSTANTIATE_TEST_SUITE_P(Simulation, SimulatedScenario,
                         testing::ValuesIn(scenario::scripts_in("tests/simulation/scenarios")),
                         scenario::test_name);

}  // namespace
}  // namespace baton::simulation
