#include "coordinator/core/itineraries.hpp"

#include <gmock/gmock.h>

#include <numeric>

namespace baton::core {
namespace {

using namespace protocol;
using testing::ElementsAre;
using testing::IsEmpty;

/// Engines of one rank, and a trainer on the last device.
struct Fleet {
  Fleet(int engines, int host_size, bool streams = true, int ranks = 1)
      : itineraries({.devices = engines + 1,
                     .engine_devices = engines,
                     .trainers = 1,
                     .engine_ranks = ranks,
                     .streams = streams}),
        all(engines),
        host_size(host_size) {
    std::iota(all.begin(), all.end(), 0);
    for (int worker = 0; worker <= engines; ++worker) {
      greet(worker);
    }
  }

  void greet(int worker) { itineraries.on_hello({worker, std::to_string(worker / host_size)}); }
  std::vector<int> relays_of(int worker) { return itineraries.for_update(worker).relays; }
  std::vector<int> news_for(int worker) {
    std::vector<int> workers;
    std::ranges::transform(itineraries.for_update(worker).addresses, std::back_inserter(workers),
                           &Address::worker);
    return workers;
  }
  void pass_a_round() {
    itineraries.begin_round(all);
    std::ranges::for_each(all, [&](int worker) { itineraries.on_passed(worker); });
  }

  Itineraries itineraries;
  std::vector<int> all;
  int host_size;
};

TEST(Itineraries, HostsStandInLineBehindTheTrainersOwn) {
  Fleet fleet(5, 2);
  fleet.itineraries.begin_round(fleet.all);
  EXPECT_THAT(fleet.relays_of(4), ElementsAre(5));
  EXPECT_THAT(fleet.relays_of(1), ElementsAre(0, 5));
  EXPECT_THAT(fleet.relays_of(3), ElementsAre(2, 0, 5));
}

TEST(Itineraries, AnAddressIsToldOnceToEachIncarnation) {
  Fleet fleet(3, 1);
  fleet.itineraries.begin_round(fleet.all);
  EXPECT_THAT(fleet.news_for(2), ElementsAre(3, 1, 0));
  fleet.itineraries.begin_round(fleet.all);
  EXPECT_THAT(fleet.news_for(2), IsEmpty());

  for (const int worker : {1, 2}) {
    fleet.itineraries.on_lost(worker);
    fleet.greet(worker);
  }
  fleet.itineraries.begin_round(fleet.all);
  EXPECT_THAT(fleet.news_for(2), ElementsAre(3, 1, 0));
  fleet.itineraries.doubt(2);
  EXPECT_THAT(fleet.news_for(2), ElementsAre(3, 1, 0));
}

TEST(Itineraries, WithoutStreamsThereAreSourcesAndSiblingsButNoRelays) {
  Fleet fleet(4, 1, /*streams=*/false, /*ranks=*/2);
  fleet.itineraries.begin_round(fleet.all);
  EXPECT_THAT(fleet.news_for(2), ElementsAre(4, 3));
  EXPECT_THAT(fleet.relays_of(2), IsEmpty());
  EXPECT_FALSE(fleet.itineraries.may_blame_relays(2));
}

TEST(Itineraries, ADepotStaysWhileItLivesThoughItsEngineSitsOut) {
  Fleet fleet(2, 2);
  fleet.pass_a_round();
  const std::vector second{1};
  fleet.itineraries.begin_round(second);
  EXPECT_THAT(fleet.relays_of(1), ElementsAre(0));
  EXPECT_FALSE(fleet.itineraries.may_blame_relays(1));

  fleet.itineraries.on_lost(0);
  EXPECT_TRUE(fleet.itineraries.may_blame_relays(1));
  fleet.greet(0);
  fleet.itineraries.begin_round(second);
  fleet.itineraries.begin_round(fleet.all);
  EXPECT_THAT(fleet.relays_of(0), ElementsAre(1));
}

TEST(Itineraries, ARetryAvoidsAllThatWasUpstreamAndEndsWithNobodyToBlame) {
  Fleet fleet(4, 1);
  fleet.itineraries.begin_round(fleet.all);
  const std::vector failed{1, 2, 3};
  fleet.itineraries.on_failed(failed);
  fleet.itineraries.begin_round(failed);
  EXPECT_THAT(fleet.relays_of(1), ElementsAre(1, 2, 3));
  EXPECT_TRUE(fleet.itineraries.may_blame_relays(1));
  EXPECT_FALSE(fleet.itineraries.may_blame_relays(3));

  fleet.itineraries.on_failed(failed);
  fleet.itineraries.begin_round(failed);
  for (const int worker : failed) {
    EXPECT_THAT(fleet.relays_of(worker), ElementsAre(worker));
    EXPECT_FALSE(fleet.itineraries.may_blame_relays(worker));
  }
  fleet.itineraries.on_commit();
  fleet.itineraries.begin_round(fleet.all);
  EXPECT_THAT(fleet.relays_of(3), ElementsAre(3, 2, 1, 0));
}

TEST(Itineraries, ANewcomerIsFedByAPeerInTheLastRoundThatPassed) {
  Fleet fleet(2, 1);
  fleet.pass_a_round();
  fleet.itineraries.begin_round(std::vector{0});
  fleet.itineraries.on_lost(0);
  fleet.greet(0);
  const Itinerary itinerary = fleet.itineraries.for_newcomer(0);
  EXPECT_EQ(itinerary.round, 1U);
  EXPECT_FALSE(itinerary.from_trainers);
  EXPECT_THAT(itinerary.relays, ElementsAre(0, 1));
}

TEST(Itineraries, AThousandHostsHaveShortRoutesAndOneIsFedByTheTrainers) {
  Fleet fleet(1023, 1);
  fleet.itineraries.begin_round(fleet.all);
  std::map<int, int> fed;
  for (const int worker : fleet.all) {
    const std::vector<int> relays = fleet.relays_of(worker);
    EXPECT_LE(relays.size(), Itineraries::kHostsInSingleFile + 9U);
    EXPECT_EQ(relays.back(), 0);
    EXPECT_LE(++fed[relays.size() > 1 ? relays[1] : -1], relays.size() > 1 ? 2 : 1);
  }
}

}  // namespace
}  // namespace baton::core
