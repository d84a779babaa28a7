#include "protocol/roster.hpp"

#include <gtest/gtest.h>

namespace baton::protocol {
namespace {

constexpr Peer kWorker{PeerRole::worker, 0};

/// Each incarnation has a route of its own name.
class RosterTest : public testing::Test {
 protected:
  std::string hear(const std::string& incarnation, Envelope envelope) {
    const auto [from, delivered, answer] = roster.receive(incarnation, {incarnation, std::move(envelope)});
    if (delivered) {
      return name_of(from);
    }
    return answer ? failure_in(answer->body) : "dropped";
  }
  std::string hello(const std::string& incarnation) {
    return hear(incarnation, Envelope::request(RequestId{1}, Hello{kWorker.role, kWorker.index}));
  }
  std::string notice(const std::string& incarnation) { return hear(incarnation, Envelope::notice(Ok{})); }
  std::optional<Route> route() { return roster.send(kWorker, Envelope::notice(Ok{})); }

  Roster roster;
};

TEST_F(RosterTest, NothingIsSentToAPeerThatHasNotJoined) {
  EXPECT_EQ(route(), std::nullopt);
  roster.expect(kWorker);
  EXPECT_EQ(route(), std::nullopt);
  hello("old");
  EXPECT_EQ(route(), "old");
  roster.dismiss(kWorker);
  EXPECT_EQ(route(), std::nullopt);
}

TEST_F(RosterTest, ADismissedIncarnationIsNeverHeardAgain) {
  roster.expect(kWorker);
  EXPECT_EQ(hello("old"), "worker 0");
  roster.dismiss(kWorker);
  EXPECT_EQ(notice("old"), "dropped");
  roster.expect(kWorker);
  EXPECT_EQ(hello("old"), "worker 0 was dismissed");
  EXPECT_EQ(hello("new"), "worker 0");
  EXPECT_EQ(notice("old"), "dropped");
  EXPECT_EQ(notice("new"), "worker 0");
}

TEST_F(RosterTest, AHelloThatCrossedItsDismissalIsNotAcceptedLater) {
  roster.expect(kWorker);
  roster.dismiss(kWorker);
  EXPECT_EQ(hello("old"), "worker 0 is not expected");
  roster.expect(kWorker);
  EXPECT_EQ(hello("old"), "worker 0 was dismissed");
}

TEST_F(RosterTest, WhereSuccessionIsAllowedANewIncarnationReplacesTheOldForGood) {
  roster.expect(kWorker, Succession::allowed);
  hello("old");
  const auto first_visit = roster.visit_of(kWorker);
  EXPECT_EQ(hello("new"), "worker 0");
  EXPECT_NE(roster.visit_of(kWorker), first_visit);
  EXPECT_EQ(notice("old"), "dropped");
  EXPECT_EQ(hello("old"), "worker 0 was dismissed");
  EXPECT_EQ(route(), "new");
}

TEST_F(RosterTest, OnlyTheLatestIncarnationsAreRemembered) {
  roster.expect(kWorker, Succession::allowed);
  for (std::size_t life = 0; life < Roster::kRememberedIncarnations + 2; ++life) {
    ASSERT_EQ(hello(std::to_string(life)), "worker 0");
  }
  EXPECT_EQ(hello("1"), "worker 0 was dismissed");
  EXPECT_EQ(hello("0"), "worker 0");
}

}  // namespace
}  // namespace baton::protocol
