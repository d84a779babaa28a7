#include "worker/relay.hpp"

#include <gmock/gmock.h>

#include <filesystem>

#include "process/new_folder.hpp"
#include "worker/memory_server.hpp"

namespace baton::worker {
namespace {

using namespace protocol;

constexpr std::uint64_t kBucketBytes = 4096;

/// A connection to the relay's worker that keeps what it receives.
class Client {
 public:
  Client(process::Loop& loop, const std::string& endpoint, Hello hello)
      : uplink_(loop.io(), {endpoint}, [this](Envelope envelope) {
          (envelope.id ? requests : replies).push_back(std::move(envelope));
        }) {
    ask(hello);
  }

  void ask(Message request) {
    uplink_.send(Envelope::request(last_id_ = next(last_id_), std::move(request)));
  }

  /// With the bucket's number as its digest.
  void answer_fill(std::size_t index) {
    const Envelope& request = requests.at(index);
    uplink_.send(Envelope::reply(*request.id, Filled{{std::get<Fill>(request.body).bucket}}));
  }

  std::vector<Envelope> requests;
  std::vector<Envelope> replies;

 private:
  RequestId last_id_{};
  Uplink uplink_;
};

Fill fill_of(std::uint64_t bucket) {
  Fill fill{.bucket = bucket};
  append(fill, {.length = kBucketBytes, .staging_offset = bucket % kSlots * kBucketBytes});
  return fill;
}

class RelayTest : public testing::Test {
 protected:
  RelayTest() {
    peers.expect({PeerRole::trainer, 0});
    ours.region->allocate();
    their_memory.offer("staging", {theirs.region->allocate(), theirs.region->size()});
    loop.set_alarm(Clock::now() + std::chrono::seconds(60),
                   [] { throw std::runtime_error("it never happened"); });
  }
  ~RelayTest() override { std::filesystem::remove_all(folder); }

  std::unique_ptr<Client> launch_worker() {
    auto worker = std::make_unique<Client>(loop, peers.endpoint(), Hello{PeerRole::worker, 1});
    worker->ask(OpenTransport{their_memory.path()});
    loop.run_until([&] { return worker->replies.size() == 2; });
    for (const Envelope& reply : std::exchange(worker->replies, {})) {
      EXPECT_TRUE(std::holds_alternative<Ok>(reply.body)) << failure_in(reply.body);
    }
    return worker;
  }

  std::filesystem::path folder = process::make_new_folder("/tmp/baton-test");
  process::Loop loop;
  Peers peers{loop, "ipc://" + (folder / "worker").string()};
  Staging ours{"cpu", kBucketBytes, false, true};
  Staging theirs{"cpu", kBucketBytes, true, false};
  MemoryServer their_memory{loop, folder / "memory"};
  Relay relay{loop, peers, ours, nullptr, "", {.device = "cpu", .timeout_s = 60, .trainer = 0, .feeds = {1}}};
  Client trainer{loop, peers.endpoint(), {PeerRole::trainer, 0}};
};

TEST_F(RelayTest, AWorkerThatDiedInMidTransferLeavesItsSuccessorBothSlotsAndNoAnswer) {
  auto worker = launch_worker();
  worker->ask(fill_of(0));
  worker->ask(fill_of(1));
  loop.run_until([&] { return trainer.requests.size() == 2; });
  worker.reset();

  worker = launch_worker();
  worker->ask(fill_of(10));
  worker->ask(fill_of(11));
  // Its answer shows that the successor's fills have arrived, under the same ids as the two that are open.
  worker->ask(Status{});
  loop.run_until([&] { return !worker->replies.empty(); });
  worker->replies.clear();
  trainer.answer_fill(0);
  trainer.answer_fill(1);
  loop.run_until([&] { return trainer.requests.size() == 4; });
  trainer.answer_fill(2);
  trainer.answer_fill(3);
  loop.run_until([&] { return worker->replies.size() >= 2; });

  std::vector<std::uint64_t> buckets;
  for (const Envelope& reply : worker->replies) {
    ASSERT_TRUE(std::holds_alternative<Filled>(reply.body)) << failure_in(reply.body);
    buckets.push_back(std::get<Filled>(reply.body).digests.at(0));
  }
  EXPECT_THAT(buckets, testing::ElementsAre(10, 11));
}

}  // namespace
}  // namespace baton::worker
