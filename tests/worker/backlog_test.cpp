#include "worker/server/backlog.hpp"

#include <gmock/gmock.h>

#include "worker/server/input_checks.hpp"

namespace baton::worker::server {
namespace {

using namespace protocol;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::ThrowsMessage;

constexpr std::int32_t kStop = 9;

class BacklogTest : public testing::Test {
 protected:
  void add(int samples, int max_new_tokens) {
    Generate request{.sampling = {max_new_tokens, 1, 1, {kStop}}};
    for (int index = 0; index < samples; ++index) {
      request.samples.push_back({.id = static_cast<std::uint64_t>(index), .seed = 7, .prompt = {1, 2}});
    }
    backlog.add(std::move(request), [this](Message answer) { answers.push_back(std::move(answer)); });
  }

  static Completion of(std::vector<std::int32_t> tokens, Finish finish) {
    std::vector<float> logprobs(tokens.size(), -1);
    return {std::move(tokens), std::move(logprobs), finish};
  }

  const std::vector<Sample>& samples() const { return std::get<Samples>(answers.at(0)).samples; }

  Backlog backlog{2};
  std::vector<Message> answers;
};

TEST_F(BacklogTest, ASampleThatWasTakenBackGoesOnFromItsTokensWithANewSeed) {
  add(1, 4);
  const auto [first, asked] = backlog.take().value();
  backlog.accept(first, of({5}, Finish::aborted), Version{3}, /*may_be_aborted=*/true);
  const auto [second, again] = backlog.take().value();
  EXPECT_THAT(again.tokens, ElementsAre(1, 2, 5));
  EXPECT_EQ(again.sampling.max_new_tokens, 3);
  EXPECT_NE(again.seed, asked.seed);
  backlog.accept(second, of({6, kStop}, Finish::stop), Version{4}, /*may_be_aborted=*/false);
  EXPECT_THAT(samples()[0].versions, ElementsAre(3, 4, 4));
  EXPECT_EQ(samples()[0].finish, Finish::stop);
}

TEST_F(BacklogTest, NoMoreThanABatchIsInFlight) {
  add(3, 1);
  const auto first = backlog.take().value().first;
  EXPECT_TRUE(backlog.take());
  EXPECT_FALSE(backlog.take());
  backlog.accept(first, of({5}, Finish::length), Version{0}, /*may_be_aborted=*/false);
  EXPECT_TRUE(backlog.take());
  EXPECT_TRUE(answers.empty());
}

TEST_F(BacklogTest, OneFailureAnswersItsRequestOnceAndDropsTheRest) {
  add(3, 1);
  const auto first = backlog.take().value().first;
  const auto second = backlog.take().value().first;
  backlog.fail(first, {ErrorCode::failed, "gone"});
  backlog.fail(second, {ErrorCode::failed, "gone too"});
  EXPECT_FALSE(backlog.take());
  EXPECT_TRUE(backlog.is_idle());
  ASSERT_EQ(answers.size(), 1);
  EXPECT_EQ(std::get<Error>(answers[0]).message, "sample 0 (row 0): gone");
}

TEST_F(BacklogTest, AnAnswerThatEndsForAnotherReasonThanItsOwnIsRejected) {
  add(1, 3);
  const auto ticket = backlog.take().value().first;
  const auto accepting = [&](const Completion& completion) {
    return [=, this] { backlog.accept(ticket, completion, Version{0}, /*may_be_aborted=*/true); };
  };
  EXPECT_THAT(accepting(of({5}, Finish::stop)), ThrowsMessage<std::exception>(HasSubstr("no stop token")));
  EXPECT_THAT(accepting(of({5}, Finish::length)), ThrowsMessage<std::exception>(HasSubstr("1 of 3")));
  EXPECT_THAT(accepting(of({kStop, 5, 5}, Finish::length)),
              ThrowsMessage<std::exception>(HasSubstr("went on")));
  EXPECT_THAT(accepting(of({5, 5, 5, 5}, Finish::length)),
              ThrowsMessage<std::exception>(HasSubstr("at most 3")));
}

TEST_F(BacklogTest, AnEmptyRequestIsAnswered) {
  add(0, 3);
  EXPECT_TRUE(samples().empty());
}

TEST(InputChecksTest, WhatTheModelCannotTakeIsNamed) {
  const InputChecks checks(/*vocabulary=*/10, /*context=*/8);
  const auto flaw = [&](Tokens prompt, int max_new_tokens) {
    return checks.flaw_in(Generate{{{.prompt = std::move(prompt)}}, {max_new_tokens, 1, 1, {}}})
        .value_or("none");
  };
  EXPECT_EQ(flaw({0, 9}, 6), "none");
  EXPECT_THAT(flaw({0, 9}, 7), HasSubstr("needs 9 positions of the server's 8"));
  EXPECT_THAT(flaw({0, 10}, 1), HasSubstr("has token 10, outside the vocabulary of 10"));
  EXPECT_THAT(flaw({-1}, 1), HasSubstr("has token -1"));
  EXPECT_THAT(flaw({}, 1), HasSubstr("empty prompt"));
  EXPECT_THAT(flaw({1}, 0), HasSubstr("max_new_tokens is 0"));
  EXPECT_THAT(checks.flaw_in(Logprobs{{1}, {12}}).value_or("none"), HasSubstr("has token 12"));
}

}  // namespace
}  // namespace baton::worker::server
