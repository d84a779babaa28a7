#include "protocol/roster.hpp"

#include <gtest/gtest.h>

#include <random>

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

/// One seat's incarnations, of which each has sent a hello and some requests. The network delivers any of
/// those at any time, as often as it likes.
class Churn {
 public:
  explicit Churn(std::uint64_t seed) : random_(seed) { roster_.expect(kWorker); }

  void step() {
    const auto choice = random_() % 40;
    if (choice == 0 && joined_) {
      roster_.dismiss(kWorker);
      roster_.expect(kWorker);
      dismissed_.insert(*std::exchange(joined_, std::nullopt));
      unanswered_.clear();
    } else if (choice < 10 && !unanswered_.empty()) {
      const Request request = unanswered_.extract(unanswered_.begin()).value();
      const Envelope reply = Envelope::reply(RequestId{request.second}, Updated{answer_to(request)});
      ASSERT_EQ(roster_.send(kWorker, reply), std::to_string(request.first));
    } else {
      deliver({random_() % (dismissed_.size() + 2), 1 + random_() % 6});
    }
  }

  std::size_t delivered() const { return delivered_.size(); }
  std::size_t answered_again() const { return answered_again_; }

 private:
  /// An incarnation and an id.
  using Request = std::pair<std::uint64_t, std::uint64_t>;

  static std::uint64_t answer_to(Request request) { return request.first * 100 + request.second; }

  void deliver(Request request) {
    const auto [life, id] = request;
    const Message body = id == 1 ? Message(Hello{kWorker.role, kWorker.index}) : Status{};
    const std::string name = std::to_string(life);
    const auto intake = roster_.receive(name, {name, Envelope::request(RequestId{id}, body)});
    const bool is_newest = delivered_.lower_bound(request) == delivered_.lower_bound({life + 1, 0});
    const bool is_heard = joined_ ? joined_ == life : id == 1 && !dismissed_.contains(life);
    ASSERT_EQ(intake.deliver.has_value(), is_heard && is_newest);
    ASSERT_EQ(intake.send_back.has_value(), !intake.deliver && !unanswered_.contains(request));
    if (intake.deliver) {
      joined_ = life;
      delivered_.insert(request);
      unanswered_.insert(request);
    } else if (intake.send_back && is_heard && delivered_.contains(request)) {
      ASSERT_EQ(std::get<Updated>(intake.send_back->body).digest, answer_to(request));
      ++answered_again_;
    } else if (intake.send_back) {
      ASSERT_EQ(std::get<Error>(intake.send_back->body).code, ErrorCode::refused);
    }
  }

  std::mt19937_64 random_;
  Roster roster_;
  std::optional<std::uint64_t> joined_;
  std::set<std::uint64_t> dismissed_;
  std::set<Request> delivered_;
  std::set<Request> unanswered_;
  std::size_t answered_again_ = 0;
};

TEST(Roster, UnderRepeatsAndReorderingEachRequestOfTheLivingIncarnationHasOneEffectAndOneAnswer) {
  std::size_t delivered = 0;
  std::size_t answered_again = 0;
  for (std::uint64_t seed = 0; seed < 200; ++seed) {
    Churn churn(seed);
    for (int step = 0; step < 500; ++step) {
      ASSERT_NO_FATAL_FAILURE(churn.step()) << "seed " << seed << ", step " << step;
    }
    delivered += churn.delivered();
    answered_again += churn.answered_again();
  }
  EXPECT_GT(delivered, 1000);
  EXPECT_GT(answered_again, 1000);
}

}  // namespace
}  // namespace baton::protocol
