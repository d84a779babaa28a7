#include "tests/faults/rehearsal.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <gmock/gmock.h>

#include "tests/faults/judge.hpp"

namespace baton::faults {
namespace {

using testing::HasSubstr;
using testing::IsEmpty;

int version_of(std::size_t cell) { return 2 * (static_cast<int>(cell) + 1); }

std::vector<Events> split_at_faults(const Events& events) {
  std::vector<Events> parts;
  for (const Event& event : events) {
    if (event.kind == "fault") {
      parts.emplace_back();
    }
    if (!parts.empty()) {
      parts.back().push_back(event);
    }
  }
  return parts;
}

/// A busy machine can pass a short deadline by itself, so more recoveries than this one are no error.
void expect_remedy(const Cell& cell, const Events& aftermath) {
  if (cell.remedy == "none") {
    for (const Event& recovery : select(aftermath, "recovery")) {
      EXPECT_THAT(recovery.text("reason"), HasSubstr("waited"));
    }
    return;
  }
  const bool stops = cell.remedy == "stop";
  const Events remedies =
      stops ? select(aftermath, "end", R"({"status": "failed"})")
            : select(aftermath, "recovery", fmt::format(R"({{"action": "{}"}})", cell.remedy));
  ASSERT_FALSE(remedies.empty()) << "no " << cell.remedy << " among "
                                 << testing::PrintToString(select(aftermath, "recovery"));
  const std::string reason = remedies.front().text(stops ? "message" : "reason");
  std::cout << fmt::format("{}: {} after {:.3f} s: {}\n", cell.name(), cell.remedy,
                           remedies.front().t - aftermath.front().t, reason);
  // An engine is heard through its worker, and a failed update is reported by the worker that ran it.
  const bool through_worker = cell.role == "engine" || cell.remedy == "retry";
  EXPECT_THAT(reason, testing::ContainsRegex(through_worker ? "engine|worker" : cell.role));
  if (cell.action == "crash") {
    EXPECT_THAT(reason, HasSubstr("killed by signal 9"));
  } else if (cell.action == "hang") {
    EXPECT_THAT(reason, HasSubstr("waited"));
  }
}

}  // namespace

std::string Cell::at_version(int version) const {
  return fmt::format("{{role: {}, at: {}, action: {}, version: {}{}{}}}", role, at, action, version,
                     role == "task" ? "" : fmt::format(", worker: {}", worker),
                     action == "delay" ? ", delay: 500ms" : "");
}

std::string faults_for(const std::vector<Cell>& cells) {
  Words faults;
  faults.reserve(cells.size());
  for (const Cell& cell : cells) {
    faults.push_back(cell.at_version(version_of(faults.size())));
  }
  return fmt::format("faults=[{}]", fmt::join(faults, ", "));
}

std::vector<Events> rehearse(const std::vector<Cell>& cells, const Recipe& recipe, Words overrides) {
  overrides.insert(overrides.end(),
                   {faults_for(cells), "schedule.checkpoint_every=1", "recovery.max_restarts=100"});
  Job job(recipe, overrides);
  Outcome outcome = job.run();
  // A deadline that passes at a run's start-up, or in a save, ends that run too.
  constexpr int kSpareRuns = 2;
  auto runs_left = std::ranges::count(cells, "stop", &Cell::remedy);
  for (int spare = kSpareRuns; outcome.status == 1; outcome = job.run()) {
    const bool was_slow = outcome.last_line().find("waited") != std::string::npos;
    if ((was_slow ? spare-- : runs_left--) == 0) {
      break;
    }
  }
  if (outcome.status != 0) {
    throw std::runtime_error("the job did not finish:\n" + outcome.output);
  }
  expect_as_if_unbroken(job);

  std::vector<Events> aftermaths = split_at_faults(job.events());
  if (aftermaths.size() != cells.size()) {
    throw std::runtime_error(fmt::format("{} of {} faults fired", aftermaths.size(), cells.size()));
  }
  for (std::size_t i = 0; i < cells.size(); ++i) {
    const Cell& cell = cells[i];
    SCOPED_TRACE(cell.name());
    EXPECT_TRUE(aftermaths[i].front().is(
        "fault", fmt::format(R"({{"role": "{}", "at": "{}", "action": "{}", "version": {}}})", cell.role,
                             cell.at, cell.action, version_of(i))))
        << aftermaths[i].front();
    expect_remedy(cell, aftermaths[i]);
  }
  EXPECT_THAT(select(aftermaths.back(), "unfired_fault"), IsEmpty());
  return aftermaths;
}

}  // namespace baton::faults
