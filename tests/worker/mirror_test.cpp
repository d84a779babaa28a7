#include "worker/stream/mirror.hpp"

#include <gmock/gmock.h>

#include <random>
#include <set>

#include "protocol/envelope.hpp"
#include "tests/weights/models.hpp"
#include "worker/stream/chunk_store.hpp"
#include "worker/stream/route.hpp"

namespace baton::worker::stream {
namespace {

using namespace protocol;
using testing::ElementsAre;
using testing::HasSubstr;

constexpr std::uint64_t kChunkWords = kChunkBytes / sizeof(std::uint64_t);
/// The last is short.
constexpr std::uint64_t kChunks = 3;
constexpr std::uint64_t kWords = 2 * kChunkWords + 1024;
constexpr std::uint64_t kBytes = kWords * sizeof(std::uint64_t);

Address address_of(int worker) { return {worker, fmt::format("host{}", worker)}; }

/// Four workers with a mirror and a store each, and no sockets or threads. Worker 0 has the trainer.
class MirrorTest : public testing::Test {
 protected:
  struct Node {
    Mirror mirror;
    ChunkStore store;
    /// The store's work, which is done in order.
    std::deque<std::function<void()>> jobs;
    std::uint64_t bytes_sent = 0;
  };
  using Reply = std::shared_ptr<std::optional<Message>>;

  MirrorTest() {
    for (int worker = 0; worker < 4; ++worker) {
      nodes.push_back({Mirror(name_of(address_of(worker)))});
    }
    replace_weights();
  }

  void replace_weights() { std::ranges::generate(weights, std::ref(random)); }

  void nudge_weights() {
    for (std::size_t word = random() % 25; word < weights.size(); word += 25) {
      weights[word] ^= 1U;
    }
  }

  /// The first of `route` is asked.
  Reply offer(std::vector<int> route, std::uint64_t round, bool from_trainers = true) {
    OfferMirror order{0, round, from_trainers, {}, version.value_or(Version{static_cast<int>(round)})};
    std::ranges::transform(std::span(route).subspan(1), std::back_inserter(order.upstream), address_of);
    return ask(route.front(), order);
  }

  Reply hold(int worker, std::uint64_t round, Array<std::uint64_t> chunks = {0, 1, 2}) {
    return ask(worker, HoldChunks{0, round, std::move(chunks)});
  }

  /// Returns the bytes that came to the route's first worker, which must then have the trainer's.
  std::uint64_t update(const std::vector<int>& route, std::uint64_t round, bool from_trainers = true) {
    EXPECT_EQ(error_in(offer(route, round, from_trainers)), "");
    const Reply held = hold(route.front(), round);
    EXPECT_EQ(error_in(held), "");
    EXPECT_TRUE(contents_of(route.front()) == weights);
    return std::get<ChunksHeld>(held->value()).streamed.bytes;
  }

  Words contents_of(int worker) {
    Words words(weights.size());
    nodes[worker].store.file().read(0, std::as_writable_bytes(std::span(words)));
    return words;
  }

  std::string error_in(const Reply& reply) {
    while (step()) {
    }
    if (!*reply) {
      return "no answer";
    }
    return std::holds_alternative<Error>(**reply) ? failure_in(**reply) : "";
  }

  /// Delivers any one message, or does some store's next job.
  bool step() {
    std::vector<std::pair<std::deque<std::function<void()>>*, std::size_t>> choices;
    choices.reserve(messages.size() + nodes.size());
    for (std::size_t index = 0; index < messages.size(); ++index) {
      choices.emplace_back(&messages, index);
    }
    for (Node& node : nodes) {
      if (!node.jobs.empty()) {
        choices.emplace_back(&node.jobs, 0);
      }
    }
    if (choices.empty()) {
      return false;
    }
    const auto [queue, index] = choices[random() % choices.size()];
    const std::function<void()> work = std::move((*queue)[index]);
    queue->erase(queue->begin() + static_cast<std::ptrdiff_t>(index));
    work();
    return true;
  }

  std::mt19937_64 random;
  Words weights = Words(kWords);
  std::string tensor_name = "weight";
  /// Unless it is the round.
  std::optional<Version> version;
  std::vector<Node> nodes;
  int trainer_calls = 0;
  /// Calls to them fail, and calls to the silent are never answered.
  std::set<int> lost;
  std::set<int> silent;
  /// Sees each chunk that leaves a worker.
  std::function<void(Chunk&)> tamper = [](Chunk&) {};

 private:
  using OnReply = std::function<void(Message)>;

  Reply ask(int worker, Message request) {
    auto reply = std::make_shared<std::optional<Message>>();
    serve(worker, std::move(request), [reply](Message message) { *reply = std::move(message); });
    return reply;
  }

  void serve(int worker, Message request, OnReply on_reply) {
    askers.emplace(Ticket{++tickets}, std::move(on_reply));
    handle(worker, Asked{Ticket{tickets}, std::move(request)});
  }

  void handle(int worker, Mirror::Event event) {
    for (Mirror::Effect& effect : nodes[worker].mirror.handle(std::move(event))) {
      std::visit([&](auto& alternative) { carry_out(worker, alternative); }, effect);
    }
  }

  void answer(Ticket ticket, Message reply) {
    auto asker = askers.extract(ticket);
    ASSERT_TRUE(asker) << "a request was answered twice";
    asker.mapped()(std::move(reply));
  }

  void carry_out(int /*worker*/, Answer& effect) { answer(effect.ticket, std::move(effect.reply)); }

  void carry_out(int worker, const Ask& effect) {
    const OnReply on_reply = [this, worker, errand = effect.errand](const Message& reply) {
      messages.emplace_back([=, this] { handle(worker, Replied{errand, reply}); });
    };
    if (!effect.upstream) {
      on_reply(from_trainer(effect.request));
    } else if (lost.contains(effect.upstream->worker)) {
      on_reply(Error{ErrorCode::failed, name_of(*effect.upstream) + " is lost"});
    } else if (!silent.contains(effect.upstream->worker)) {
      messages.emplace_back([=, this] { serve(effect.upstream->worker, effect.request, on_reply); });
    }
  }

  void carry_out(int worker, const LayOut& effect) {
    nodes[worker].jobs.emplace_back([=, this] { nodes[worker].store.lay_out(effect.image); });
  }

  void carry_out(int worker, const Store& effect) {
    nodes[worker].jobs.emplace_back([=, this] {
      Stored stored{effect.delivery};
      try {
        nodes[worker].store.take(effect.delivery.chunk, effect.delivery.content.version, effect.chunk);
      } catch (const std::invalid_argument& error) {
        stored.failure = error.what();
      }
      handle(worker, stored);
    });
  }

  void carry_out(int worker, const Give& effect) {
    nodes[worker].jobs.emplace_back([=, this] {
      Chunk chunk = nodes[worker].store.give(effect.request.chunk, effect.request.base);
      tamper(chunk);
      nodes[worker].bytes_sent += std::span(chunk.words).size_bytes();
      answer(effect.ticket, std::move(chunk));
    });
  }

  Message from_trainer(const Message& request) {
    ++trainer_calls;
    const Tensors tensors{{tensor_name, "int64", {weights.size()}}};
    const auto* send = std::get_if<SendChunk>(&request);
    if (send == nullptr) {
      return Offer{revision_of(tensors), tensors};
    }
    const auto words =
        std::span(weights).subspan(send->chunk * kChunkWords, Image(tensors).words_in(send->chunk));
    return Chunk{digest_of_chunk(*kernels, send->chunk, words), {}, {words.begin(), words.end()}};
  }

  std::unique_ptr<kernels::Kernels> kernels = kernels::make_simd_kernels(1);
  std::deque<std::function<void()>> messages;
  std::uint64_t tickets = 0;
  std::map<Ticket, OnReply> askers;
};

TEST_F(MirrorTest, EachChunkCrossesEachLinkOnceAndIsCountedOnceHoweverManyAsk) {
  ASSERT_EQ(error_in(offer({3, 2, 1, 0}, 1)), "");
  const std::vector<Reply> holds{hold(3, 1), hold(3, 1, {2, 1, 1}), hold(2, 1), hold(3, 1, {0})};
  std::uint64_t counted = 0;
  for (const Reply& held : holds) {
    ASSERT_EQ(error_in(held), "");
    counted += std::get<ChunksHeld>(**held).streamed.full_bytes;
  }
  EXPECT_EQ(counted, 2 * kBytes);
  EXPECT_TRUE(contents_of(3) == weights);
  EXPECT_EQ(trainer_calls, 1 + kChunks);
  for (const int worker : {0, 1, 2}) {
    EXPECT_EQ(nodes[worker].bytes_sent, kBytes);
  }
}

TEST_F(MirrorTest, OnlyWhatIsAskedForIsFetchedAndOnlySoMuchAtOnce) {
  weights.resize(40 * kChunkWords);
  ASSERT_EQ(error_in(offer({0}, 1)), "");
  Array<std::uint64_t> chunks(30);
  std::iota(chunks.begin(), chunks.end(), 0);
  const Reply held = hold(0, 1, chunks);
  EXPECT_EQ(trainer_calls, 1 + Mirror::kMaxChunksInFlight);
  EXPECT_EQ(error_in(held), "");
  EXPECT_EQ(trainer_calls, 1 + chunks.size());
  EXPECT_EQ(error_in(hold(0, 1, {40})), "worker 0 on host0 has a mirror of only 40 chunks");
}

TEST_F(MirrorTest, ADeltaIsSentWhereItPaysAndTheWholeWhereItDoesNot) {
  EXPECT_EQ(update({2, 1, 0}, 1), kBytes);
  nudge_weights();
  EXPECT_LT(update({2, 1, 0}, 2), kBytes / 100);
  EXPECT_EQ(update({2, 1, 0}, 3), 0);
  replace_weights();
  EXPECT_EQ(update({2, 1, 0}, 4), kBytes);
}

TEST_F(MirrorTest, ABaseThatTheSenderNoLongerHasGetsTheWhole) {
  update({2, 1, 0}, 1);
  nudge_weights();
  update({1, 0}, 2);
  nudge_weights();
  EXPECT_EQ(update({2, 1, 0}, 3), kBytes);
}

TEST_F(MirrorTest, ARetryKeepsTheDeltaForThoseWhoMissedTheFirstAttemptUnlessItsBytesDiffer) {
  update({3, 2, 1, 0}, 1);
  nudge_weights();
  version = Version{2};
  update({1, 0}, 2);
  EXPECT_EQ(update({1, 0}, 3), 0);
  EXPECT_LT(update({2, 1, 0}, 4), kBytes / 100);
  nudge_weights();
  EXPECT_GT(update({2, 1, 0}, 5), 0);
  EXPECT_EQ(update({3, 2, 1, 0}, 5), kBytes);
}

TEST_F(MirrorTest, ADeltaWithAWrongBaseOrDigestOrFormIsAskedForAgainWhole) {
  const std::vector<std::function<void(Chunk&)>> flaws{
      [](Chunk& chunk) { chunk.base->version = Version{99}; }, [](Chunk& chunk) { ++chunk.base->digest; },
      [](Chunk& chunk) { ++chunk.digest; }, [](Chunk& chunk) { chunk.words.pop_back(); },
      [](Chunk& chunk) { chunk.words.clear(); }};
  std::uint64_t round = 1;
  update({1, 0}, round);
  for (const auto& flaw : flaws) {
    tamper = [&](Chunk& chunk) { chunk.base ? flaw(chunk) : void(); };
    nudge_weights();
    EXPECT_THAT(update({1, 0}, ++round),
                testing::AllOf(testing::Ge(kBytes), testing::Lt(kBytes + kBytes / 100)));
  }
}

TEST_F(MirrorTest, AWholeChunkThatIsWrongFailsAllBehindItAndIsNotKept) {
  const std::vector<std::pair<std::function<void(Chunk&)>, std::string>> flaws{
      {[](Chunk& chunk) { ++chunk.words.back(); },
       "worker 1 on host1 cannot keep chunk 0 from worker 0 on host0"},
      {[](Chunk& chunk) { chunk.words.push_back(0); }, "worker 1 on host1 cannot keep chunk 0"},
      {[](Chunk& chunk) { chunk.base.emplace(); }, "worker 0 on host0 sent a delta where"}};
  ASSERT_EQ(error_in(offer({2, 1, 0}, 1)), "");
  for (const auto& [flaw, complaint] : flaws) {
    tamper = flaw;
    EXPECT_THAT(error_in(hold(2, 1, {0})), HasSubstr(complaint));
  }
  tamper = [](Chunk&) {};
  EXPECT_EQ(update({2, 1, 0}, 1), kBytes);
}

TEST_F(MirrorTest, AnOlderRoundIsRefusedAndDisturbsNoNewerOne) {
  update({1, 0}, 1);
  nudge_weights();
  ASSERT_EQ(error_in(offer({1, 0}, 2)), "");
  const Reply held = hold(1, 2);
  lost = {3};
  const std::vector<Reply> stale{offer({1, 3, 0}, 1), hold(1, 1), offer({2, 1, 0}, 1, false)};
  for (const Reply& reply : stale) {
    EXPECT_EQ(error_in(reply), "worker 1 on host1 has gone on from round 1 to round 2");
  }
  EXPECT_EQ(error_in(held), "");
  EXPECT_TRUE(contents_of(1) == weights);
  EXPECT_EQ(error_in(hold(1, 3)), "worker 1 on host1 has not been offered round 3");
  version = Version{7};
  EXPECT_EQ(error_in(offer({1, 0}, 2)), "worker 1 on host1 has version 2 in round 2, not 7");
}

TEST_F(MirrorTest, ALostUpstreamFailsThoseWhoWaitAndWedgesNothing) {
  ASSERT_EQ(error_in(offer({3, 2, 1, 0}, 1)), "");
  lost = {1};
  EXPECT_EQ(error_in(hold(3, 1)), "worker 1 on host1 is lost");
  EXPECT_EQ(error_in(offer({3, 2, 1, 0}, 2)), "worker 1 on host1 is lost");
  lost.clear();
  EXPECT_EQ(update({3, 2, 1, 0}, 2), kBytes);
}

TEST_F(MirrorTest, ASilentUpstreamIsLeftForAnotherRouteOrRound) {
  ASSERT_EQ(error_in(offer({2, 1, 0}, 1)), "");
  silent = {1};
  const Reply rerouted = hold(2, 1);
  EXPECT_EQ(error_in(rerouted), "no answer");
  update({2, 0}, 1);
  EXPECT_EQ(error_in(rerouted), "");
  const Reply overtaken = offer({2, 1, 0}, 2);
  EXPECT_EQ(error_in(overtaken), "no answer");
  update({2, 0}, 3);
  EXPECT_THAT(error_in(overtaken), HasSubstr("has gone on from round 2 to round 3"));
}

TEST_F(MirrorTest, ACatchUpNeverReachesTheTrainerNorGoesFurtherThanItMust) {
  update({1, 0}, 1);
  trainer_calls = 0;
  EXPECT_EQ(update({2, 0}, 1, false), kBytes);
  EXPECT_EQ(error_in(offer({2, 0}, 2, false)), "worker 0 on host0 did not read its trainer in round 2");
  lost = {0};
  EXPECT_EQ(update({3, 1, 0}, 1, false), kBytes);
  EXPECT_EQ(trainer_calls, 0);
}

TEST_F(MirrorTest, ACatchUpFailsForAChunkThatOnlyTheTrainerHas) {
  ASSERT_EQ(error_in(offer({1, 0}, 1)), "");
  ASSERT_EQ(error_in(hold(1, 1, {0})), "");
  trainer_calls = 0;
  ASSERT_EQ(error_in(offer({2, 1, 0}, 1, false)), "");
  EXPECT_THAT(error_in(hold(2, 1)), HasSubstr("worker 0 on host0 did not read all of this"));
  EXPECT_EQ(trainer_calls, 0);
}

TEST_F(MirrorTest, AnotherListOfTensorsStartsTheMirrorsAfresh) {
  update({2, 1, 0}, 1);
  tensor_name = "renamed";
  weights.resize(kWords - 512);
  EXPECT_EQ(update({2, 1, 0}, 2), kBytes - 4096);
}

TEST_F(MirrorTest, RoundsThatOvertakeEachOtherOnAnyRoutesEndWithTheLastOnesBytes) {
  std::vector<Reply> replies;
  for (std::uint64_t round = 1; round <= 60; ++round) {
    random() % 4 == 0 ? replace_weights() : nudge_weights();
    std::vector<int> route{1, 2, 3, 0};
    for (int turn = 0; turn < 2; ++turn) {
      std::shuffle(route.begin(), route.end() - 1, random);
      lost = {static_cast<int>(random() % 12)};
      const Reply offered = replies.emplace_back(offer(route, round));
      while (!*offered && step()) {
      }
      replies.push_back(hold(route.front(), round));
      for (auto steps = random() % 30; steps > 0 && step(); --steps) {
      }
    }
    if (round % 3 == 0) {
      lost.clear();
      error_in(replies.back());
      update(route, round);
    }
  }
  for (const Reply& reply : replies) {
    EXPECT_NE(error_in(reply), "no answer");
  }
}

TEST(Image, NarrowsWhatIsServedAsBf16AndHoldsTiedTensorsOnce) {
  weights::ManifestText text;
  text.add("embed", {1000, 600}, "null", "bfloat16", R"("head")");
  text.add("bias", {5}, "null", "float32");
  text.add("norm", {8});
  const Tensors tensors = narrowed({{"bias", "float32", {5}},
                                    {"embed", "float32", {1000, 600}},
                                    {"head", "float32", {1000, 600}, 1},
                                    {"stranger", "complex64", {9}},
                                    {"norm", "float32", {8}, {}, Part{{4}, {3}}}},
                                   text.parse());
  const Image image(tensors);
  constexpr std::uint64_t kRest = 64 + 1'200'000 - kChunkBytes;
  EXPECT_THAT(image.slices_in(0), ElementsAre(Slice{0, 0, 0, 0, 20}, Slice{1, 0, 0, 64, kChunkBytes - 64}));
  EXPECT_THAT(image.slices_in(1),
              ElementsAre(Slice{1, kChunkBytes - 64, 1, 0, kRest}, Slice{4, 0, 1, kRest, 6}));
  EXPECT_THAT(
      image.slices_of(2, kChunkBytes - 66, 10),
      ElementsAre(Slice{2, kChunkBytes - 66, 0, kChunkBytes - 2, 2}, Slice{2, kChunkBytes - 64, 1, 0, 8}));
  EXPECT_THROW(image.slices_of(4, 2, 5), std::invalid_argument);
  EXPECT_THROW(Image({{"huge", "uint8", {std::uint64_t{1} << 32U, std::uint64_t{1} << 32U}}}),
               std::invalid_argument);
}

TEST(Route, EndsAtTheSourceAsSoonAsItReachesItsHost) {
  Directory directory("", std::nullopt);
  const std::string hosts = "aabbcd";
  for (int worker = 0; worker < std::ssize(hosts); ++worker) {
    directory.learn({worker, {hosts[worker]}});
  }
  const auto route = [&](int source, std::vector<int> relays) {
    std::vector<int> workers;
    for (const Address& address : route_to(source, 1, {.relays = std::move(relays)}, directory)) {
      workers.push_back(address.worker);
    }
    return workers;
  };
  EXPECT_THAT(route(5, {0, 2, 4}), ElementsAre(0, 2, 4, 5));
  EXPECT_THAT(route(3, {0, 2, 4}), ElementsAre(0, 3));
  EXPECT_THAT(route(0, {1, 2, 4}), ElementsAre(0));
  EXPECT_THROW(route(5, {2}), std::runtime_error);
  EXPECT_THROW(route(5, {0, 6}), std::runtime_error);
}

}  // namespace
}  // namespace baton::worker::stream
