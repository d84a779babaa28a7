#include "protocol/hub.hpp"

#include <fmt/core.h>
#include <gmock/gmock.h>

#include <filesystem>

#include "process/loop.hpp"
#include "protocol/time.hpp"

namespace baton::protocol {
namespace {

constexpr Peer kWorker{PeerRole::worker, 0};

/// A hub on a real socket that answers each request with ok, but defers a flush.
class HubTest : public testing::Test {
 protected:
  HubTest() { hub.expect(kWorker); }
  ~HubTest() override { std::filesystem::remove(path); }

  Uplink connect() {
    return {
        loop.io(), {"ipc://" + path}, [this](Envelope envelope) { replies.push_back(std::move(envelope)); }};
  }

  void await_replies(std::size_t count) {
    loop.set_alarm(Clock::now() + std::chrono::seconds(60),
                   [] { throw std::runtime_error("no reply came"); });
    loop.run_until([&] { return replies.size() >= count; });
  }

  std::string ask(Uplink& uplink, std::uint64_t id, Message body) {
    uplink.send(Envelope::request(RequestId{id}, std::move(body)));
    await_replies(replies.size() + 1);
    return std::holds_alternative<Ok>(replies.back().body) ? "ok" : failure_in(replies.back().body);
  }

  std::string path = fmt::format("/tmp/baton-test-{}", new_incarnation());
  process::Loop loop;
  std::vector<Envelope> replies;
  std::vector<std::function<void(Message)>> deferred;
  Hub hub{loop.io(), "ipc://" + path, [this](Peer peer, const Envelope& envelope) {
            if (std::holds_alternative<Flush>(envelope.body)) {
              deferred.push_back(hub.answerer(peer, *envelope.id));
            } else {
              hub.send(peer, Envelope::reply(*envelope.id, Ok{}));
            }
          }};
};

TEST_F(HubTest, OnlyAnExpectedPeerJoinsAndOnlyOnce) {
  Uplink first = connect();
  Uplink second = connect();
  EXPECT_EQ(ask(first, 1, Status{}), "the first request on a connection must be hello");
  EXPECT_EQ(ask(first, 2, Hello{PeerRole::worker, 9}), "worker 9 is not expected");
  EXPECT_EQ(ask(first, 3, Hello{PeerRole::worker, 0}), "ok");
  EXPECT_EQ(ask(second, 1, Hello{PeerRole::worker, 0}), "worker 0 has joined already");
  EXPECT_EQ(ask(first, 4, Status{}), "ok");
}

TEST_F(HubTest, ADeferredAnswerNeverReachesASuccessorThatUsedTheSameId) {
  hub.expect(kWorker, Succession::allowed);
  Uplink first = connect();
  Uplink second = connect();
  for (Uplink* uplink : {&first, &second}) {
    ask(*uplink, 1, Hello{PeerRole::worker, 0});
    uplink->send(Envelope::request(RequestId{2}, Flush{}));
    ask(*uplink, 3, Status{});
  }
  deferred.at(0)(Error{ErrorCode::failed, "for the first"});
  deferred.at(1)(Error{ErrorCode::failed, "for the second"});
  await_replies(5);
  EXPECT_EQ(failure_in(replies.at(4).body), "for the second");
}

TEST_F(HubTest, NoWakeUpIsLostAmongBurstsAndSingleMessages) {
  Uplink uplink = connect();
  ask(uplink, 1, Hello{PeerRole::worker, 0});
  std::uint64_t sent = 1;
  for (int round = 0; round < 2000; ++round) {
    for (int burst = round % 100 == 0 ? 200 : 1; burst > 0; --burst) {
      uplink.send(Envelope::request(RequestId{++sent}, Status{}));
    }
    await_replies(sent);
    ASSERT_EQ(replies.back().reply_to, RequestId{sent});
  }
}

}  // namespace
}  // namespace baton::protocol
