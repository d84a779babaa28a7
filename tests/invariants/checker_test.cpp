#include "tests/invariants/checker.hpp"

#include <gmock/gmock.h>

#include <functional>
#include <ranges>
#include <utility>

namespace baton::invariants {
namespace {

using namespace core;
using namespace protocol;
using testing::ElementsAre;
using testing::EndsWith;
using Rows = std::vector<std::uint64_t>;

/// Writes the records of a job whose engine 1 has workers 2 and 3, and keeps the first violation.
class Invariants : public testing::Test {
 protected:
  void start(int version) { keep(checker_.start(Version{version})); }
  void write(const Record& record) { keep(checker_.check(record)); }

  void phase(int worker, int version, Phase phase, PhaseStatus status = PhaseStatus::ok) {
    write(PhaseRecord{1, worker, {Version{version}, phase, status, 0}});
  }
  void update(int version, const std::vector<int>& workers = {2, 3}) {
    for (const int worker : workers) {
      for (const Phase next : {Phase::pause, Phase::copy, Phase::verify, Phase::continue_generation}) {
        phase(worker, version, next);
      }
    }
  }
  void sample(int step, const Rows& rows) { write(SamplesRecord{1, step, rows, step - 1, step - 1}); }
  void train(int step, const Rows& rows) {
    update(step - 1);
    sample(step, rows);
    const auto first = 2 * static_cast<std::uint64_t>(step - 1);
    write(StepRecord{step, rows, step - 1, step - 1, {}, {first, first + 1}});
  }
  /// These three are for a job that streams, where each row is at the position of its number.
  void take(int step, const Rows& positions) {
    write(StepRecord{step, positions, step - 1, step - 1, {}, positions});
  }
  void drop(std::uint64_t position) { write(FilteredRecord{0, position, position}); }
  void carry(int step, std::uint64_t next, const Rows& positions) {
    Checkpoint checkpoint{Version{step}, next};
    for (const std::uint64_t position : positions) {
      checkpoint.carried.push_back({position});
    }
    write(checkpoint);
  }
  void recover(Remedy remedy, Peer peer, int version) {
    write(RecoveryRecord{remedy, peer, Version{version}});
  }

  /// Also begins a new job.
  std::string verdict() {
    checker_ = Checker(kFacts);
    return std::exchange(first_, "");
  }
  void use_servers() {
    Facts facts = kFacts;
    facts.servers = true;
    checker_ = Checker(facts);
  }
  void use_streaming() {
    checker_ = Checker({.steps = 3,
                        .prompts_per_step = 2,
                        .data_rows = 99,
                        .engine_ranks = 2,
                        .max_staleness = 1,
                        .streams = true});
  }
  Rows committed_rows() const {
    Rows rows;
    std::ranges::copy(checker_.committed() | std::views::values, std::back_inserter(rows));
    return rows;
  }

 private:
  static constexpr Facts kFacts{
      .steps = 3, .prompts_per_step = 2, .data_rows = 3, .engine_ranks = 2, .offload = true};

  void keep(const Verdict& verdict) { first_ = first_.empty() && verdict ? verdict->describe() : first_; }

  Checker checker_{kFacts};
  std::string first_;
};

TEST_F(Invariants, HoldAcrossARollBackAResumeAndAnEpoch) {
  start(0);
  train(1, {2, 0});
  write(Checkpoint{Version{1}, 2});
  train(2, {1, 1});
  recover(Remedy::roll_back, {PeerRole::trainer, 0}, 1);
  EXPECT_THAT(committed_rows(), ElementsAre(2, 0));
  update(1);
  sample(2, {1});
  start(1);
  train(2, {1, 1});
  train(3, {0, 2});
  write(End{});
  EXPECT_THAT(committed_rows(), ElementsAre(2, 0, 1, 1, 0, 2));
  EXPECT_EQ(verdict(), "");
}

TEST_F(Invariants, EveryRanksGateMustBeOpen) {
  update(0, {2});
  sample(1, {0});
  EXPECT_EQ(verdict(), "gate: engine 1 gave samples while the gate of worker 3 was shut");

  update(0);
  phase(2, 1, Phase::pause);
  sample(1, {0});
  EXPECT_EQ(verdict(), "gate: engine 1 gave samples while the gate of worker 2 was shut");
}

TEST_F(Invariants, AServerHasOneGate) {
  use_servers();
  update(0, {2});
  sample(1, {0});
  EXPECT_EQ(verdict(), "");

  use_servers();
  update(0, {3});
  sample(1, {0});
  EXPECT_EQ(verdict(), "gate: engine 1 gave samples while the gate of worker 2 was shut");
}

TEST_F(Invariants, AVersionMustPassVerifyAgainAfterAnyDoubt) {
  const std::vector<std::function<void()>> doubts{
      [&] { phase(2, 0, Phase::pause, PhaseStatus::failed); },
      [&] { write(LeaseRecord{2, {Holding::staging}}); },
      [&] { phase(2, 0, Phase::copy); },
      [&] { update(1, {2}); },
      [&] { recover(Remedy::retry, {PeerRole::engine, 1}, 0); },
      [&] { recover(Remedy::restart, {PeerRole::engine, 1}, 0); },
      [&] { recover(Remedy::roll_back, {PeerRole::worker, 0}, 0); },
      [&] { start(0); },
      [&] {
        phase(2, 0, Phase::finalize, PhaseStatus::failed);
        phase(2, 0, Phase::verify);
      }};
  for (const auto& doubt : doubts) {
    update(0);
    doubt();
    phase(2, 0, Phase::continue_generation);
    sample(1, {0});
    EXPECT_EQ(verdict(), "gate: engine 1 gave tokens of version 0, which worker 2 has not verified");
  }
}

TEST_F(Invariants, ASleepOfTheKvCacheOnlyShutsTheGate) {
  update(0);
  phase(2, 0, Phase::sleep);
  sample(1, {0});
  EXPECT_EQ(verdict(), "gate: engine 1 gave samples while the gate of worker 2 was shut");

  update(0);
  phase(2, 0, Phase::sleep);
  write(LeaseRecord{2, {Holding::engine_weights}});
  phase(2, 0, Phase::continue_generation);
  sample(1, {0});
  EXPECT_EQ(verdict(), "");
}

TEST_F(Invariants, AnotherProcessesRestartLeavesTheGateOpen) {
  update(0);
  recover(Remedy::restart, {PeerRole::engine, 0}, 1);
  recover(Remedy::restart, {PeerRole::task, 1}, 1);
  sample(1, {0});
  EXPECT_EQ(verdict(), "");
}

TEST_F(Invariants, ALeaseHasOneHolderAndKeepsItsBudget) {
  write(LeaseRecord{0, {Holding::engine_weights, Holding::trainer_weights}, 10, 10});
  EXPECT_EQ(verdict(), "");
  write(LeaseRecord{0, {Holding::kv_cache, Holding::trainer_weights}, 5, 10});
  EXPECT_EQ(verdict(), "lease: device 0 holds kv_cache beside trainer_weights");
  write(LeaseRecord{0, {Holding::engine_weights, Holding::optimizer}, 5, 10});
  EXPECT_EQ(verdict(), "lease: device 0 holds engine_weights beside optimizer");
  write(LeaseRecord{1, {Holding::optimizer}, 11, 10});
  EXPECT_EQ(verdict(), "lease: device 1 holds 11 bytes of a budget of 10");
}

TEST_F(Invariants, APromptCountsOnceInAStep) {
  update(0);
  sample(1, {0, 1});
  sample(1, {1});
  EXPECT_EQ(verdict(), "each_prompt_once: step 1 has 2 prompts, and took samples for rows 0 1 1");

  update(0);
  sample(1, {0, 0});
  write(StepRecord{1, {0, 1}, 0, 0});
  EXPECT_EQ(verdict(), "each_prompt_once: step 1 has 2 prompts, trained rows 0 1 and took samples for 0 0");

  train(1, {0});
  EXPECT_EQ(verdict(), "each_prompt_once: step 1 has 2 prompts, trained rows 0 and took samples for 0");
}

TEST_F(Invariants, APromptIsTrainedOnceInAnEpoch) {
  train(1, {0, 1});
  train(2, {1, 2});
  EXPECT_EQ(verdict(), "each_prompt_once: step 2 trains row 1 a second time in epoch 0");

  train(1, {0, 1});
  start(0);
  train(1, {2, 0});
  EXPECT_EQ(verdict(), "each_prompt_once: step 1 comes again with row 2 in the place of row 0");

  train(1, {0, 1});
  write(Checkpoint{Version{1}, 4});
  EXPECT_EQ(
      verdict(),
      "each_prompt_once: the checkpoint of version 1 is at position 4, and accounts 0 times for position 2");

  update(0);
  sample(1, {0, 1});
  take(1, {1, 0});
  EXPECT_EQ(verdict(), "each_prompt_once: step 1 has position 1 in the place of 0");
}

TEST_F(Invariants, AStreamMayTakeAnotherCourseAfterAResume) {
  use_streaming();
  take(1, {0, 3});
  drop(2);
  drop(4);
  carry(1, 6, {1, 4, 5});
  take(2, {1, 6});
  start(1);
  take(2, {1, 4});
  drop(6);
  take(3, {5, 7});
  carry(3, 8, {});
  EXPECT_THAT(committed_rows(), ElementsAre(0, 1, 3, 4, 5, 7));
  EXPECT_EQ(verdict(), "");
}

TEST_F(Invariants, APositionIsTrainedDroppedOrCarriedOnce) {
  const auto after_step_one = [&](const std::function<void()>& more) {
    use_streaming();
    take(1, {0, 2});
    more();
    return verdict();
  };
  EXPECT_EQ(after_step_one([&] { take(2, {1, 2}); }),
            "each_prompt_once: step 2 has position 2, which step 1 has trained");
  EXPECT_EQ(after_step_one([&] {
              drop(1);
              carry(1, 3, {});
              start(1);
              take(2, {1, 3});
            }),
            "each_prompt_once: step 2 has position 1, which step 1 has dropped");
  EXPECT_THAT(after_step_one([&] { carry(1, 3, {}); }), EndsWith("accounts 0 times for position 1"));
  EXPECT_THAT(after_step_one([&] { carry(1, 3, {1, 1}); }), EndsWith("accounts 2 times for position 1"));
  EXPECT_THAT(after_step_one([&] { carry(1, 3, {1, 2}); }), EndsWith("accounts 2 times for position 2"));
  EXPECT_THAT(after_step_one([&] { carry(1, 2, {1}); }), EndsWith("accounts 1 times for position 2"));
  EXPECT_EQ(after_step_one([&] { take(2, {3, 4}); }),
            "no_starvation: position 1 still waits after step 2, and step 1 trained position 2");
}

TEST_F(Invariants, CutSamplesMayFollowAPauseButNotACopy) {
  use_streaming();
  update(0);
  phase(2, 1, Phase::pause);
  sample(1, {0});
  phase(3, 1, Phase::copy);
  sample(1, {0});
  EXPECT_EQ(verdict(), "gate: engine 1 gave tokens of version 0, which worker 3 has not verified");
}

TEST_F(Invariants, TokensAreWithinTheStalenessBound) {
  train(1, {0, 1});
  write(SamplesRecord{1, 2, {2}, 0, 0});
  EXPECT_EQ(verdict(), "staleness: step 2 has tokens of versions 0 to 0, and the bound is 0");

  write(StepRecord{1, {0, 1}, 0, 1});
  EXPECT_EQ(verdict(), "staleness: step 1 has tokens of versions 0 to 1, and the bound is 0");
}

TEST_F(Invariants, StepsComeInOrder) {
  train(2, {0, 1});
  EXPECT_EQ(verdict(), "step_order: step 2 follows step 0 of 3");

  start(1);
  EXPECT_EQ(verdict(), "step_order: a run starts at version 1, after step 0 and a checkpoint of 0");

  train(1, {0, 1});
  write(Checkpoint{Version{1}, 2});
  start(0);
  EXPECT_EQ(verdict(), "step_order: a run starts at version 0, after step 1 and a checkpoint of 1");

  train(1, {0, 1});
  recover(Remedy::roll_back, {PeerRole::trainer, 0}, 1);
  EXPECT_EQ(verdict(), "step_order: a roll-back goes to version 1, and the last checkpoint is of 0");

  write(Checkpoint{Version{1}, 2});
  EXPECT_EQ(verdict(), "step_order: a checkpoint of version 1 follows step 0");

  write(EvalRecord{Version{1}});
  EXPECT_EQ(verdict(), "step_order: an evaluation of version 1 follows step 0");

  train(1, {0, 1});
  write(End{});
  EXPECT_EQ(verdict(), "step_order: the job says that it is done after step 1 of 3");
}

}  // namespace
}  // namespace baton::invariants
