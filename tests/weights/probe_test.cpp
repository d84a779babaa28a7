#include "weights/probe.hpp"

#include <gmock/gmock.h>

#include <cmath>
#include <vector>

namespace baton::weights {
namespace {

using testing::HasSubstr;
using testing::Optional;
using Values = std::vector<float>;

TEST(Probe, TheDistanceIsRelativeToTheSpreadAndIgnoresAShift) {
  EXPECT_NEAR(probe_distance(Values{-1, -3}, Values{-5, -7.2F}, 2), 0.1, 1e-6);
  EXPECT_NEAR(probe_distance(Values{-10, -30}, Values{-10, -32}, 2), 0.1, 1e-6);
}

TEST(Probe, AStrayPositionPassesAndAnErrorEverywhereDoesNot) {
  const Values trainer{-1, -3, -1, -3, -1, -3};
  EXPECT_EQ(probe_fault(trainer, Values{-1, -3, -3, -1, -1, -3}, 2, 0.1), std::nullopt);
  EXPECT_THAT(probe_fault(trainer, Values{-3, -1, -3, -1, -3, -1}, 2, 0.1),
              Optional(HasSubstr("are 2 from")));
}

TEST(Probe, AbsentOrNonFiniteValuesNeverPass) {
  EXPECT_THAT(probe_fault(Values{}, Values{-1, -2}, 2, 1), Optional(HasSubstr("trainer gave 0")));
  EXPECT_THAT(probe_fault(Values{-1, -2}, Values{-1, NAN}, 2, 1), Optional(HasSubstr("engine's")));
  EXPECT_THAT(probe_fault(Values{NAN, -2}, Values{NAN, -2}, 2, 1), Optional(HasSubstr("trainer's")));
}

}  // namespace
}  // namespace baton::weights
