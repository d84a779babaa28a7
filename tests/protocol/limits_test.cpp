#include <fmt/core.h>
#include <gmock/gmock.h>

#include <filesystem>

#include "process/loop.hpp"
#include "protocol/hub.hpp"
#include "protocol/time.hpp"

namespace baton::protocol {
namespace {

using testing::HasSubstr;

constexpr Peer kFirst{PeerRole::worker, 0};
constexpr Peer kSecond{PeerRole::worker, 1};
constexpr Limits kSmall{.frames = 9, .message_bytes = 1U << 20U, .backlog = {1000, 4U << 20U}};
/// Of a quarter MiB each: more than kSmall's backlog, the kernel and ZeroMQ's receiving side hold together.
constexpr std::uint64_t kFlood = 200;

Message of_bytes(std::size_t bytes) { return LogprobValues{Array<float>(bytes / sizeof(float))}; }
Envelope request(std::uint64_t id, Message body) { return Envelope::request(RequestId{id}, std::move(body)); }

/// A process's loop and what it has heard. It reads only while it is awaited.
struct End {
  process::Loop loop;
  std::vector<Envelope> heard;

  const Envelope& await(std::size_t count) {
    loop.set_alarm(Clock::now() + std::chrono::seconds(60), [] { throw std::runtime_error("nothing came"); });
    loop.run_until([&] { return heard.size() >= count; });
    return heard.at(count - 1);
  }
  const Envelope& await_next() { return await(heard.size() + 1); }
};

struct Listener : End {
  std::string path = fmt::format("/tmp/baton-test-{}", new_incarnation());
  Hub hub;

  explicit Listener(const Limits& limits)
      : hub(
            loop.io(), "ipc://" + path,
            [this](Peer, Envelope envelope) { heard.push_back(std::move(envelope)); }, limits) {}
  ~Listener() { std::filesystem::remove(path); }
};

struct Caller : End {
  Uplink uplink;

  Caller(Listener& listener, Peer peer, const Limits& limits)
      : uplink(
            loop.io(), {"ipc://" + listener.path},
            [this](Envelope envelope) { heard.push_back(std::move(envelope)); }, limits) {
    listener.hub.expect(peer);
    uplink.send(request(1, Hello{peer.role, peer.index}));
    listener.await_next();
    listener.heard.clear();
  }
};

/// Floods an end that does not read. Returns how many requests were not refused.
std::size_t flood(End& sender, const std::function<void(const Envelope&)>& send) {
  for (std::uint64_t id = 2; id < 2 + kFlood; ++id) {
    send(request(id, of_bytes(1U << 18U)));
  }
  // Refusals come in order, and this one is certain.
  const RequestId last{2 + kFlood};
  send(Envelope::request(last, of_bytes(kSmall.message_bytes)));
  while (sender.await_next().reply_to != last) {
  }
  EXPECT_THAT(failure_in(sender.heard.front().body), HasSubstr("wait for the receiver to read"));
  return kFlood + 1 - sender.heard.size();
}

TEST(Limits, ABatchOf8192SamplesFits) {
  Listener listener({});
  Caller caller(listener, kFirst, {});
  const Sample sample{.prompt = {1}, .response = {2}, .logprobs = {-1}, .versions = {3}};
  listener.hub.send(kFirst, Envelope::reply(RequestId{1}, Samples{std::vector(8192, sample)}));
  EXPECT_EQ(std::get<Samples>(caller.await_next().body).samples.at(8191).versions, sample.versions);
}

TEST(Limits, AnOversizeRequestIsAnsweredAtItsSender) {
  Listener listener(kSmall);
  Caller caller(listener, kFirst, kSmall);
  listener.hub.send(kFirst, request(5, Score{std::vector<Sample>(3)}));
  EXPECT_TRUE(listener.heard.empty()) << "the sender must not be called back from within send";
  EXPECT_EQ(failure_in(listener.await_next().body),
            "cannot send 'score': the message has 13 frames, and the limit is 9");
  EXPECT_EQ(listener.heard.back().reply_to, RequestId{5});

  caller.uplink.send(request(2, of_bytes(kSmall.message_bytes)));
  EXPECT_THAT(failure_in(caller.await_next().body), HasSubstr("bytes, and the limit is 1048576"));
  caller.uplink.send(request(3, Score{std::vector<Sample>(2)}));
  EXPECT_EQ(listener.await_next().id, RequestId{3});
}

TEST(Limits, AFrameThatWouldCloseTheConnectionIsNotSent) {
  Listener listener({});
  Caller caller(listener, kFirst, {});
  caller.uplink.send(request(2, of_bytes(kMaxFrameBytes + sizeof(float))));
  EXPECT_THAT(failure_in(caller.await_next().body), HasSubstr("in one frame, and the limit is 268435456"));
}

TEST(Limits, AnErrorTakesThePlaceOfAnOversizeReplyAlsoWhenItIsRepeated) {
  Listener listener(kSmall);
  Caller caller(listener, kFirst, kSmall);
  listener.hub.send(kFirst, Envelope::reply(RequestId{1}, of_bytes(kSmall.message_bytes)));
  caller.uplink.send(request(1, Hello{kFirst.role, kFirst.index}));
  caller.uplink.send(request(2, Status{}));
  listener.await_next();
  caller.await(2);
  for (const Envelope& reply : caller.heard) {
    EXPECT_EQ(reply.reply_to, RequestId{1});
    EXPECT_THAT(failure_in(reply.body), HasSubstr("cannot send 'logprob_values'"));
  }
}

TEST(Limits, AReceiverRefusesWhatItsSenderLetThroughAndGoesOn) {
  Listener listener(kSmall);
  Caller caller(listener, kFirst, {});
  caller.uplink.send(request(2, Score{std::vector<Sample>(3)}));
  caller.uplink.send(request(3, of_bytes(kSmall.message_bytes)));
  caller.uplink.send(request(4, Status{}));
  EXPECT_EQ(listener.await_next().id, RequestId{4});
  EXPECT_EQ(failure_in(caller.await_next().body), "the message has 13 frames, and the limit is 9");
  EXPECT_EQ(caller.await(2).reply_to, RequestId{3});
  EXPECT_EQ(std::get<Error>(caller.heard.back().body).code, ErrorCode::malformed);
}

TEST(Limits, APeerThatDoesNotReadHoldsUpNoOtherAndLosesNothingUnreported) {
  Listener listener(kSmall);
  Caller stalled(listener, kFirst, kSmall);
  Caller other(listener, kSecond, kSmall);
  const std::size_t sent = flood(listener, [&](const Envelope& one) { listener.hub.send(kFirst, one); });

  listener.hub.send(kSecond, request(1, of_bytes(1U << 19U)));
  EXPECT_EQ(other.await_next().id, RequestId{1});

  stalled.await(sent);
  listener.hub.send(kFirst, request(1000, of_bytes(1U << 19U)));
  EXPECT_EQ(stalled.await_next().id, RequestId{1000});
}

TEST(Limits, APeerThatFloodsIsStalledWhileAnotherIsHeard) {
  Listener listener(kSmall);
  Caller flooding(listener, kFirst, kSmall);
  Caller other(listener, kSecond, kSmall);
  const std::size_t sent = flood(flooding, [&](const Envelope& one) { flooding.uplink.send(one); });
  other.uplink.send(request(1000, Status{}));
  listener.await(sent + 1);
  EXPECT_THAT(listener.heard, testing::Contains(testing::Field(&Envelope::id, RequestId{1000})));
}

}  // namespace
}  // namespace baton::protocol
