#include "coordinator/cluster/seats.hpp"

#include <fmt/core.h>
#include <gmock/gmock.h>

#include <random>

#include "worker/keeper/lease.hpp"

namespace baton::cluster {
namespace {

using namespace protocol;
using namespace std::chrono_literals;
using testing::ElementsAre;
using testing::IsEmpty;

constexpr Duration kLease = 16s;

std::string describe(const core::Event& event) {
  if (const auto* left = std::get_if<core::Left>(&event)) {
    return left->for_good ? "left for good" : "left";
  }
  if (const auto* exited = std::get_if<core::Exited>(&event)) {
    return "exited " + exited->how;
  }
  if (const auto* interrupted = std::get_if<core::Interrupted>(&event)) {
    return interrupted->signal;
  }
  return std::holds_alternative<core::Joined>(event) ? "joined" : "gone";
}

class SeatsTest : public testing::Test {
 protected:
  void hear(const Envelope& envelope) { seats.receive(now, 0, envelope); }
  void ask(Message request) { hear(Envelope::request(RequestId{1}, std::move(request))); }
  void greet() { ask(Hello{PeerRole::keeper, 0, Address{0, "node2"}}); }
  void answer() { hear(Envelope::reply(last_request, Ok{})); }

  void start_worker() {
    greet();
    seats.launch(0);
    news();
  }

  void pass(Duration time) { seats.tick(now += time); }

  /// What goes to the keeper, and then what the core is told.
  std::vector<std::string> news() {
    std::vector<std::string> lines;
    for (const Seats::Effect& effect : seats.take_effects()) {
      const auto* send = std::get_if<core::Send>(&effect);
      lines.emplace_back(send != nullptr ? type_of(send->envelope.body) : "vacate");
      last_request = send != nullptr ? send->envelope.id.value_or(last_request) : last_request;
    }
    while (const auto event = seats.take_event()) {
      lines.push_back(describe(*event));
    }
    return lines;
  }

  Instant now;
  Seats seats{1, kLease};
  RequestId last_request{};
};

TEST_F(SeatsTest, AWorkerStartsOnceItIsWantedAndHasAKeeper) {
  seats.launch(0);
  EXPECT_THAT(news(), IsEmpty());
  greet();
  EXPECT_THAT(news(), ElementsAre("ok", "start_worker", "joined"));
}

TEST_F(SeatsTest, ADismissedWorkerIsGoneOnlyWhenItsKeeperSaysSo) {
  start_worker();
  seats.dismiss(0);
  EXPECT_THAT(news(), ElementsAre("stop_worker"));
  hear(Envelope::notice(ProcessExited{PeerRole::worker, false, "was killed", true}));
  EXPECT_THAT(news(), IsEmpty());
  answer();
  EXPECT_THAT(news(), ElementsAre("gone"));
}

TEST_F(SeatsTest, ADismissedWorkerOfASilentKeeperIsGoneOnlyAfterAWholeLease) {
  start_worker();
  pass(kLease / 2);
  ask(Heartbeat{});
  seats.dismiss(0);
  pass(kLease - 1ms);
  EXPECT_THAT(news(), ElementsAre("ok", "stop_worker"));
  pass(1ms);
  EXPECT_THAT(news(), ElementsAre("vacate", "left", "gone"));
}

TEST_F(SeatsTest, ASilentHostIsNamedAndItsLateHeartbeatRevivesNothing) {
  start_worker();
  pass(kLease);
  EXPECT_THAT(news(), ElementsAre("vacate", "left",
                                  "exited on node2 was cut off, and silent for 16s (cluster.lease)"));
  ask(Heartbeat{});
  EXPECT_THAT(news(), IsEmpty());
  EXPECT_TRUE(seats.is_empty());

  seats.dismiss(0);
  seats.launch(0);
  greet();
  EXPECT_THAT(news(), ElementsAre("ok", "start_worker", "gone", "joined"));
}

TEST_F(SeatsTest, AKeeperThatIsToldToEndLeavesForGoodUnlessSlurmEndsTheJob) {
  start_worker();
  hear(Envelope::notice(Leaving{.preempted = true}));
  EXPECT_THAT(news(), ElementsAre("SIGTERM"));
  hear(Envelope::notice(Leaving{.preempted = false}));
  EXPECT_THAT(news(), ElementsAre("vacate", "left for good", "exited on node2 was taken out of the job"));
}

TEST_F(SeatsTest, AKeeperThatComesAfterTheEndIsSentHome) {
  seats.launch(0);
  seats.close();
  greet();
  EXPECT_THAT(news(), ElementsAre("ok", "leave"));
  answer();
  EXPECT_TRUE(seats.is_empty());
}

// Both ends of the lease, over a link that delays each message by any time.
TEST_F(SeatsTest, AKeeperGivesUpHalfALeaseBeforeItsSeatIsFree) {
  int renewals = 0;
  for (unsigned seed = 0; seed < 2000; ++seed) {
    std::mt19937 random(seed);
    const auto delay = [&] { return from_seconds(std::exponential_distribution(0.7)(random)); };
    seats = Seats(1, kLease);
    now = {};
    worker::Lease lease(kLease, now);
    now += delay();
    greet();
    while (true) {
      const Instant answered = now + delay();
      lease.on_answered(answered);
      now = std::max(answered, lease.next_tick());
      if (lease.has_run_out(now)) {
        break;
      }
      ASSERT_TRUE(lease.is_heartbeat_due(now));
      lease.on_sent(now);
      pass(delay());
      ask(Heartbeat{});
      ++renewals;
      news();
      if (seats.is_empty()) {
        ASSERT_TRUE(lease.has_run_out(now - kLease / 2)) << seed;
      }
    }
    news();
    ASSERT_TRUE(lease.has_run_out(seats.next_tick().value_or(now) - kLease / 2)) << seed;
  }
  EXPECT_GT(renewals, 2000);
}

}  // namespace
}  // namespace baton::cluster
