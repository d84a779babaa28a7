#include <gmock/gmock.h>

#include <random>

#include "coordinator/core/draft.hpp"
#include "coordinator/core/evaluation.hpp"
#include "coordinator/core/lineup.hpp"
#include "coordinator/core/routes.hpp"

namespace baton::core {
namespace {

using namespace protocol;
using namespace std::chrono_literals;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::Optional;

TEST(Lineup, TrainsEveryGroupOnceAndInTimeInWhateverOrderTheyFinish) {
  for (unsigned seed = 0; seed < 300; ++seed) {
    std::mt19937 random(seed);
    job::Job job{};
    job.rollout.prompts = 1 + static_cast<int>(seed % 4);
    job.schedule = {.steps = 12, .max_staleness = 1 + static_cast<int>(seed % 5)};
    Lineup lineup(job, 1);
    std::map<std::uint64_t, int> begun_on;
    std::vector<std::uint64_t> running;
    std::uint64_t next = 0;
    for (int served = 0; served < job.schedule.steps; ++served) {
      while (!lineup.can_fill()) {
        if (lineup.may_begin(Version{served}) && (running.empty() || random() % 3 != 0)) {
          lineup.begin(next, Version{served}, 0);
          begun_on[next] = served;
          running.push_back(next++);
        } else {
          ASSERT_FALSE(running.empty()) << "seed " << seed;
          // The newest, mostly, which leaves old groups behind.
          const std::size_t index = random() % 4 == 0 ? random() % running.size() : running.size() - 1;
          lineup.mark_ready(running[index]);
          running.erase(running.begin() + static_cast<std::ptrdiff_t>(index));
        }
      }
      for (const std::uint64_t position : lineup.fill()) {
        ASSERT_GE(begun_on.at(position), served - job.schedule.max_staleness) << "seed " << seed;
        begun_on.erase(position);
      }
    }
    EXPECT_THAT(begun_on, testing::IsEmpty()) << "seed " << seed;
  }
}

void add_group(Routes& routes, std::uint64_t position, int samples) {
  for (int index = 0; index < samples; ++index) {
    routes.add({{true, position}, index, 0});
  }
}

std::vector<int> engines_of(const std::vector<std::pair<int, Ticket>>& placed) {
  std::vector<int> engines;
  std::ranges::transform(placed, std::back_inserter(engines), &std::pair<int, Ticket>::first);
  return engines;
}

constexpr std::array kBoth{0, 1};

TEST(Routes, KeepAGroupTogetherAndHoldBackWhatDoesNotFit) {
  Routes routes(2, 4);
  for (const std::uint64_t position : {0, 1, 2, 3, 4}) {
    add_group(routes, position, 3);
  }
  EXPECT_THAT(engines_of(routes.place(kBoth)), ElementsAre(0, 0, 0, 1, 1, 1, 0, 1));
  EXPECT_FALSE(routes.has_room(kBoth, 3));
  for (int answer = 0; answer < 3; ++answer) {
    routes.on_answer(1, {true, 1}, 1s, 1, {});
  }
  EXPECT_THAT(engines_of(routes.place(kBoth)), ElementsAre(1, 1, 1));
}

TEST(Routes, TakeEvenOneGroupOffASlowEngine) {
  Routes routes(2, 8);
  add_group(routes, 0, 2);
  add_group(routes, 1, 2);
  routes.place(kBoth);
  routes.on_answer(1, {true, 1}, 1s, 100, Instant{1s});
  routes.on_answer(1, {true, 1}, 1s, 100, Instant{1s});
  EXPECT_FALSE(routes.shedding(kBoth)) << "one group with long answers is no straggler";
  routes.on_answer(0, {true, 0}, 1s, 10, Instant{1s});
  const auto shedding = routes.shedding(kBoth);
  ASSERT_TRUE(shedding);
  EXPECT_THAT(shedding->engines, ElementsAre(0));
  EXPECT_EQ(shedding->due, Instant{2s});
  routes.add({{true, 0}, 1, 0});
  routes.release(0);
  EXPECT_THAT(engines_of(routes.place(kBoth)), ElementsAre(1));
}

TEST(Evaluation, EstimatesPassAtKWithoutBias) {
  EXPECT_DOUBLE_EQ(pass_at(1, 4, 1), 0.25);
  // Five of the six pairs hold a sample that passed.
  EXPECT_DOUBLE_EQ(pass_at(2, 4, 2), 5.0 / 6);
  EXPECT_DOUBLE_EQ(pass_at(4, 4, 1), 1);
  EXPECT_DOUBLE_EQ(pass_at(4, 4, 0), 0);
}

TEST(Evaluation, AddsUpTheParts) {
  job::Job job{};
  job.eval = {.sets = {"held"}, .every = 1, .samples_per_prompt = 2048, .pass_reward = 1};
  Evaluation evaluation(job, {3}, Version{5});
  const auto group = [](double reward) {
    return ScoredGroup{std::vector<Sample>(2048), {std::vector(2048, reward)}};
  };
  ASSERT_EQ(evaluation.part().count, 2);
  EXPECT_TRUE(evaluation.take_part(std::vector{group(1), group(0)}).empty());
  EXPECT_EQ(evaluation.file_of_part(), "eval-5-held-2.jsonl");
  ASSERT_EQ(evaluation.part().count, 1);
  const Metrics metrics = std::get<EvalRecord>(evaluation.take_part(std::vector{group(0.5)}).at(0)).metrics;
  EXPECT_DOUBLE_EQ(*metrics.at("reward/mean"), 0.5);
  EXPECT_DOUBLE_EQ(*metrics.at("pass@2048"), 1.0 / 3);
  EXPECT_TRUE(evaluation.is_done());
}

Sample answer_to(const Generate& request, std::int32_t token, int version, Finish finish) {
  Sample sample = request.samples.front();
  sample.response.push_back(token);
  sample.logprobs.push_back(-1);
  sample.versions.push_back(version);
  sample.finish = finish;
  return sample;
}

TEST(Draft, ATurnThatIsCutGoesOnAfterTheToolsTokens) {
  const Sampling sampling{.max_new_tokens = 6};
  Draft draft({0, {1}}, 0, 1, 0, /*has_turns=*/true);
  ASSERT_FALSE(draft.take_turn(0, {.finish = Finish::unfinished}, 6));
  draft.take_tokens(0, answer_to(draft.generate(0, sampling), 2, 0, Finish::stop));
  ASSERT_FALSE(draft.take_turn(0, {.tokens = {8, 9}, .finish = Finish::unfinished}, 6));
  draft.take_tokens(0, answer_to(draft.generate(0, sampling), 3, 0, Finish::aborted));
  const Generate request = draft.generate(0, sampling);
  EXPECT_THAT(request.samples[0].prompt, ElementsAre(1, 2, 8, 9));
  EXPECT_THAT(request.samples[0].response, ElementsAre(3));
  EXPECT_NE(request.samples[0].seed, draft.sample(0).seed);
  EXPECT_EQ(request.sampling.max_new_tokens, 3);
  draft.take_tokens(0, answer_to(request, 4, 1, Finish::stop));
  EXPECT_THAT(draft.take_turn(0, {.tokens = {7}, .finish = Finish::unfinished}, 6),
              Optional(HasSubstr("does not fit")));
  ASSERT_FALSE(draft.take_turn(0, {.finish = Finish::stop}, 6));
  EXPECT_TRUE(draft.is_whole());
  EXPECT_THAT(draft.sample(0).response, ElementsAre(2, 8, 9, 3, 4));
  EXPECT_THAT(draft.sample(0).versions, ElementsAre(0, kNotSampled, kNotSampled, 0, 1));
}

TEST(Draft, AnEngineMayNotRewriteWhatASampleHad) {
  const Sample asked{.prompt = {1}, .response = {2}, .logprobs = {-1}, .versions = {0}};
  Sample answer = answer_to({{asked}}, 3, 1, Finish::stop);
  EXPECT_FALSE(flaw_in(asked, answer, Version{1}, /*was_paused=*/false));
  answer.versions = {1, 1};
  EXPECT_THAT(flaw_in(asked, answer, Version{1}, /*was_paused=*/false),
              Optional(HasSubstr("does not go on")));
}

}  // namespace
}  // namespace baton::core
