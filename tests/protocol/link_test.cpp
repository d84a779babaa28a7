#include "protocol/link.hpp"

#include <gmock/gmock.h>

namespace baton::protocol {
namespace {

using testing::HasSubstr;

Decoded request(std::uint64_t id, std::string incarnation = "first") {
  return {std::move(incarnation), Envelope::request(RequestId{id}, Status{})};
}

void serve(Link& link, std::uint64_t id, std::size_t bytes = 0) {
  ASSERT_TRUE(link.receive(request(id)).deliver);
  link.note_sent(Envelope::reply(RequestId{id}, Updated{id}), bytes);
}

/// The answer to a request that must not be delivered.
Message answer_to(Link& link, Decoded message) {
  const auto [delivered, answer] = link.receive(std::move(message));
  EXPECT_FALSE(delivered);
  return answer.value().body;
}

TEST(Link, ARepeatedRequestHasNoSecondEffectAndGetsTheSameAnswer) {
  Link link;
  EXPECT_TRUE(link.receive(request(1)).deliver);
  const auto while_running = link.receive(request(1));
  EXPECT_FALSE(while_running.deliver || while_running.send_back);
  link.note_sent(Envelope::reply(RequestId{1}, Updated{42}));
  EXPECT_EQ(std::get<Updated>(answer_to(link, request(1))).digest, 42);
}

TEST(Link, ARequestWhoseAnswerIsForgottenIsRefusedAndNotRunAgain) {
  Link link;
  for (std::uint64_t id = 1; id <= Link::kRememberedReplies + 1; ++id) {
    serve(link, id);
  }
  EXPECT_THAT(failure_in(answer_to(link, request(1))), HasSubstr("too old"));
  EXPECT_EQ(std::get<Updated>(answer_to(link, request(2))).digest, 2);
}

TEST(Link, RememberedRepliesAreBoundedInBytes) {
  Link link;
  for (std::uint64_t id = 1; id <= 3; ++id) {
    serve(link, id, Link::kRememberedBytes / 2);
  }
  serve(link, 4, Link::kRememberedBytes + 1);
  EXPECT_THAT(failure_in(answer_to(link, request(1))), HasSubstr("too old"));
  EXPECT_EQ(std::get<Updated>(answer_to(link, request(2))).digest, 2);
  EXPECT_THAT(failure_in(answer_to(link, request(4))), HasSubstr("too old"));
}

TEST(Link, RequestsAreRefusedWhileTooManyAwaitAnAnswer) {
  Link link;
  std::uint64_t id = 0;
  while (id < Link::kMaxUnanswered) {
    ASSERT_TRUE(link.receive(request(++id)).deliver);
  }
  EXPECT_EQ(failure_in(answer_to(link, request(++id))), "4096 requests await an answer");
  link.note_sent(Envelope::reply(RequestId{1}, Ok{}));
  EXPECT_TRUE(link.receive(request(++id)).deliver);
}

TEST(Link, AnotherIncarnationIsNotHeard) {
  Link link;
  link.receive(request(1));
  const auto reply = link.receive({"second", Envelope::reply(RequestId{5}, Ok{})});
  EXPECT_FALSE(reply.deliver || reply.send_back);
  EXPECT_THAT(failure_in(answer_to(link, request(2, "second"))), HasSubstr("another incarnation"));
}

}  // namespace
}  // namespace baton::protocol
