// The coordinator is killed or asked to stop, and the same command is run again.

#include <fmt/core.h>
#include <gmock/gmock.h>

#include <csignal>
#include <random>
#include <ranges>
#include <thread>

#include "tests/faults/judge.hpp"

namespace baton::faults {
namespace {

namespace fs = std::filesystem;
using testing::HasSubstr;

constexpr int kCheckpointEvery = 2;

enum class Period { start_up, step, checkpoint, final_save };

struct Moment {
  Period period;
  /// How far the job gets first.
  int step;
  /// How far into the period, from 0 to 1.
  double share;
};

/// How long the periods took in the unbroken run.
struct Pace {
  double start_up;
  double step;
  double final_save;
};

Pace pace_of(const Events& events) {
  const Events steps = select(events, "step");
  // The task process starts before the first event, and takes about as long as those after it.
  return {2 * (steps.front().t - events.front().t), (steps.back().t - steps.front().t) / (kSteps - 1),
          events.back().t - select(events, "checkpoint").back().t};
}

std::vector<Moment> draw_moments(int count, std::uint32_t seed) {
  constexpr std::array kTurns{Period::step, Period::checkpoint, Period::start_up};
  std::mt19937 random(seed);
  const auto share = [&] { return static_cast<double>(random() % 1000) / 1000; };
  const int in_final_save = std::max(1, count / 10);
  const int before = count - in_final_save;
  std::vector<Moment> moments;
  moments.reserve(count);
  for (int i = 0; i < count; ++i) {
    // The last steps are left free, so that a late kill still finds work to do.
    const int step = 1 + static_cast<int>((i + share()) / before * (kSteps - 6));
    moments.push_back({i < before ? kTurns.at(i % kTurns.size()) : Period::final_save, step, share()});
  }
  return moments;
}

/// Whether the save of this step, or of a later one, has begun.
bool has_begun_saving(const Job& job, std::int64_t step) {
  return std::ranges::any_of(std::views::iota(step, std::int64_t{kSteps}), [&](std::int64_t saved) {
    return fs::exists(job.run_dir() / fmt::format("checkpoints/baton-step-{}", saved));
  });
}

/// Returns at the moment, or soon after it.
void await_moment(Job& job, const Moment& moment, const Pace& pace) {
  const auto pass = [&](double seconds) {
    std::this_thread::sleep_for(std::chrono::duration<double>(seconds * moment.share));
  };
  if (moment.period == Period::start_up) {
    // The hold keeps a quick start from running on to the end.
    job.hold_after(moment.step);
    pass(pace.start_up);
  } else if (moment.period == Period::final_save) {
    const bool saved = job.await_event("start").number("version") == kSteps;
    job.await_event(saved ? "phase" : "checkpoint",
                    saved ? R"({"phase": "continue_generation"})" : fmt::format(R"({{"step": {}}})", kSteps));
    // Most of that time is the trainer's exit, after the save.
    pass(pace.final_save / 8);
  } else {
    job.hold_after(kSteps - 2);
    std::int64_t step = job.await_event("step").number("step");
    while (step < moment.step || (moment.period == Period::checkpoint && step % kCheckpointEvery != 0)) {
      step = job.await_event("step").number("step");
    }
    if (moment.period == Period::checkpoint) {
      job.await("a save to begin", [&] { return has_begun_saving(job, step); });
    }
    pass(moment.period == Period::step ? pace.step : pace.step / 4);
  }
}

void kill_and_resume(int kills, std::uint32_t seed) {
  const Pace pace = pace_of(unbroken().events);
  Job job({}, {fmt::format("schedule.checkpoint_every={}", kCheckpointEvery)});
  for (const Moment& moment : draw_moments(kills, seed)) {
    const std::size_t earlier = job.events().size();
    job.start();
    await_moment(job, moment, pace);
    job.signal(SIGKILL);
    const double killed = now();
    const Outcome outcome = job.finish();
    ASSERT_EQ(outcome.status, -SIGKILL) << outcome.output;
    std::cout << fmt::format("all gone {:.2f} s after a kill that followed {}\n", now() - killed,
                             job.events().size() > earlier ? job.events().back().line : "no event");
    job.release();
  }
  const Outcome outcome = job.run();
  ASSERT_EQ(outcome.status, 0) << outcome.output;
  EXPECT_EQ(select(job.events(), "start").back().number("version"), kSteps);
  expect_as_if_unbroken(job);
}

TEST(Resume, KilledAtRandomMomentsEachPromptIsTrainedOncePerEpoch) { kill_and_resume(3, 1); }

TEST(FullResume, KilledAtTwentyRandomMomentsTheJobEndsWithTheSameWeightsAndPromptOrder) {
  kill_and_resume(20, 2);
}

std::int64_t peak_bytes(const Events& events) {
  std::int64_t peak = 0;
  for (const Event& lease : select(events, "lease")) {
    peak = std::max(peak, lease.number("bytes"));
  }
  return peak;
}

/// A job on a budget with no byte to spare, which is stopped after steps 5 and 9.
struct StoppedTwice {
  std::vector<Outcome> outcomes;
  std::vector<Events> runs;

  StoppedTwice() {
    Job job({}, {fmt::format("cluster.memory={}B", peak_bytes(unbroken().events))});
    for (const auto& [step, signal] : {std::pair(5, SIGINT), std::pair(9, SIGTERM), std::pair(kSteps, 0)}) {
      const auto earlier = std::ssize(job.events());
      job.hold_after(step);
      job.start();
      if (signal != 0) {
        job.await_event("step", fmt::format(R"({{"step": {}}})", step));
        job.signal(signal);
      }
      outcomes.push_back(job.finish());
      runs.emplace_back(job.events().begin() + earlier, job.events().end());
    }
    expect_as_if_unbroken(job);
  }
};

const StoppedTwice& stopped_twice() {
  static const StoppedTwice job;
  return job;
}

TEST(Resume, SigintAndSigtermCheckpointStopAndResume) {
  const auto& [outcomes, runs] = stopped_twice();
  for (const auto& [run, step, signal] : {std::tuple(0, 5, "SIGINT"), std::tuple(1, 9, "SIGTERM")}) {
    EXPECT_EQ(outcomes[run].status, 1);
    EXPECT_THAT(outcomes[run].output, HasSubstr(std::string("stopped by ") + signal));
    EXPECT_THAT(outcomes[run].output, testing::Not(HasSubstr("Traceback")));
    EXPECT_EQ(runs[run].back().text("signal"), signal);
    EXPECT_EQ(select(runs[run], "checkpoint").at(0).number("step"), step);
    EXPECT_TRUE(
        runs[run + 1].front().is("start", fmt::format(R"({{"version": {}, "resumed": true}})", step)));
  }
  EXPECT_EQ(outcomes.back().status, 0);
}

TEST(Resume, TheResumedVersionIsPushedAndCheckedBeforeAnyRollout) {
  const Events& resumed = stopped_twice().runs.at(1);
  const auto rollout = std::ranges::find(resumed, "samples", &Event::kind);
  ASSERT_NE(rollout, resumed.end());
  EXPECT_THAT(rollout->numbers("versions"), testing::ElementsAre(5, 5));
  Words passed;
  for (const Event& phase :
       select({resumed.begin(), rollout}, "phase", R"({"version": 5, "status": "ok"})")) {
    passed.push_back(phase.text("phase"));
  }
  EXPECT_THAT(passed, testing::ElementsAre("wake", "pause", "flush", "copy", "finalize", "wake", "verify",
                                           "continue_generation"));
}

TEST(Resume, AResumedRunLeasesTheSamePeakAsAFreshOne) {
  for (const Events& run : stopped_twice().runs) {
    EXPECT_EQ(peak_bytes(run), select(run, "lease").at(0).number("budget"));
  }
}

TEST(Resume, AnImpossibleBudgetFailsAtLaunchWithEachOwnersShare) {
  Job job({}, {fmt::format("cluster.memory={}B", peak_bytes(unbroken().events) - 1)});
  const Outcome outcome = job.run();
  EXPECT_EQ(outcome.status, 2);
  for (const char* word : {"cluster.memory", "staging", "trainer_weights", "optimizer"}) {
    EXPECT_THAT(outcome.output, HasSubstr(word));
  }
  EXPECT_THAT(job.events(), testing::IsEmpty());
}

}  // namespace
}  // namespace baton::faults
