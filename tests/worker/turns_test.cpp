#include "worker/transport/turns.hpp"

#include <gmock/gmock.h>

#include <array>
#include <atomic>
#include <future>
#include <list>

namespace baton::worker {
namespace {

using namespace std::chrono_literals;
using testing::HasSubstr;
using testing::ThrowsMessage;

Patience within(protocol::Duration time = 60s, std::stop_token cancelled = {}) {
  return {protocol::Clock::now() + time, std::move(cancelled)};
}

template <class Work>
auto beside(Work work) {
  return std::async(std::launch::async, std::move(work));
}

struct Pair {
  Pair(Turns& from, Turns& to) : sender(from), receiver(to) {
    const std::string ticket = receiver.listen("127.0.0.1");
    auto accepted = beside([this] { receiver.accept(within()); });
    sender.connect(ticket, within());
    accepted.get();
  }

  TurnLink sender;
  TurnLink receiver;
};

TEST(Turns, AllToAllTransfersEndAndEachHasBothGpusToItself) {
  constexpr int kRounds = 50;
  std::array<Turns, 4> gpus;
  std::array<std::atomic<int>, 4> running{};
  std::list<Pair> pairs;
  std::list<std::atomic<int>> launches;
  std::vector<std::future<void>> ends;
  // As a kernel of NCCL's, which does not end before its counterpart has begun.
  const auto transfer = [&](TurnLink& link, std::size_t gpu, std::atomic<int>& launched) {
    for (int round = 1; round <= kRounds; ++round) {
      const Turns::Turn turn = link.take(within());
      EXPECT_EQ(++running[gpu], 1);
      for (++launched; launched < 2 * round;) {
        std::this_thread::sleep_for(10us);
      }
      --running[gpu];
    }
  };
  for (std::size_t from = 0; from < gpus.size(); ++from) {
    for (std::size_t to = 0; to < gpus.size(); ++to) {
      if (from != to) {
        Pair& pair = pairs.emplace_back(gpus[from], gpus[to]);
        std::atomic<int>& launched = launches.emplace_back(0);
        ends.push_back(beside([&, from] { transfer(pair.sender, from, launched); }));
        ends.push_back(beside([&, to] { transfer(pair.receiver, to, launched); }));
      }
    }
  }
  for (std::future<void>& end : ends) {
    end.get();
  }
}

TEST(Turns, AnEndThatWaitsForTheOtherHoldsNoTurnAndCanBeCancelled) {
  std::array<Turns, 2> gpus;
  Pair there(gpus[0], gpus[1]);
  Pair back(gpus[1], gpus[0]);
  std::stop_source cancel;
  std::array waits{beside([&] { there.receiver.take(within(60s, cancel.get_token())); }),
                   beside([&] { back.receiver.take(within(60s, cancel.get_token())); })};
  std::this_thread::sleep_for(20ms);
  for (Turns& gpu : gpus) {
    EXPECT_NO_THROW(gpu.take(within(0s)));
  }
  cancel.request_stop();
  for (std::future<void>& wait : waits) {
    EXPECT_THAT([outcome = wait.share()] { outcome.get(); },
                ThrowsMessage<std::runtime_error>(HasSubstr("not ready")));
  }
}

TEST(Turns, AWaitEndsAtItsDeadlineOrWhenTheOtherEndLeaves) {
  std::array<Turns, 2> gpus;
  Pair pair(gpus[0], gpus[1]);
  const Turns::Turn held = gpus[1].take(within());
  EXPECT_THAT([&] { gpus[1].take(within(1ms)); },
              ThrowsMessage<std::runtime_error>(HasSubstr("another transfer still had the GPU")));
  EXPECT_THAT([&] { pair.sender.take(within(1ms)); },
              ThrowsMessage<std::runtime_error>(HasSubstr("not ready")));
  EXPECT_NO_THROW(pair.sender.require_other_end());
  pair.receiver.close();
  EXPECT_THAT([&] { pair.sender.take(within()); }, ThrowsMessage<std::runtime_error>(HasSubstr("has left")));
  EXPECT_THROW(pair.sender.require_other_end(), std::runtime_error);
}

TEST(Turns, ACallerWithoutTheSecretIsTurnedAwayAndTheRightOneStillGetsIn) {
  std::array<Turns, 2> gpus;
  TurnLink receiver(gpus[0]);
  TurnLink sender(gpus[1]);
  const std::string ticket = receiver.listen("127.0.0.1");
  auto accepted = beside([&] { receiver.accept(within()); });
  EXPECT_THAT([&] { sender.connect("127.0.0.1", within()); },
              ThrowsMessage<std::runtime_error>(HasSubstr("malformed")));
  EXPECT_THAT([&] { sender.connect(ticket.substr(0, ticket.size() - 1), within()); },
              ThrowsMessage<std::runtime_error>(HasSubstr("has left")));
  sender.connect(ticket, within());
  accepted.get();
}

}  // namespace
}  // namespace baton::worker
