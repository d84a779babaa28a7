#include "tests/simulation/world.hpp"

#include "tests/simulation/coordinator.hpp"

namespace baton::simulation {
namespace {

using namespace protocol;

/// Far more than the largest job needs, with all its mishaps.
constexpr int kMostJobs = 200'000;

}  // namespace

World::World(const core::Setup& setup, Fate& fate, Judge& judge, Disk& disk)
    : shape(fate.script().shape), setup(setup), judge(judge), disk(disk), fate_(fate) {}

const Coordinator& World::play() {
  judge.begin_run();
  coordinator_ = std::make_shared<Coordinator>(*this);
  coordinator_->launch_task();
  for (int jobs = 0; coordinator_->is_alive(); ++jobs) {
    if (timeline.empty() || jobs == kMostJobs) {
      violate("progress", "the run {}", timeline.empty() ? "waits for ever" : "goes on without end");
    }
    Timeline::Entry entry = timeline.take();
    entry.process != nullptr ? entry.process->run(std::move(entry.job)) : entry.job();
  }
  return *coordinator_;
}

Luck World::meet(Site site, Peer peer, std::string_view what, Span span) {
  if (!coordinator_->has_begun()) {
    return {};
  }
  const auto [bits, mishap] = fate_.meet(site, peer, what);
  Luck luck{std::chrono::microseconds(span.least_us + bits % (span.most_us - span.least_us + 1))};
  if (judge.shows(Detail::everything)) {
    show(fmt::format("{} {} {}", name_of(site), name_of(peer), what));
  }
  if (!mishap) {
    return luck;
  }
  troubles.mishaps.push_back(mishap->kind);
  if (judge.shows(Detail::outline)) {
    judge.show(to_text(*mishap));
  }
  if (!strikes_a_process(mishap->kind)) {
    return {luck.time + (mishap->kind == Kind::stall ? mishap->length : Duration{}), mishap->kind,
            mishap->length};
  }
  if (mishap->after.count() == 0) {
    strike(*mishap);
  } else {
    timeline.add(timeline.now() + mishap->after, nullptr, [this, mishap = *mishap] { strike(mishap); });
  }
  return luck;
}

void World::strike(const Mishap& mishap) {
  if (needs_hosts(mishap.kind)) {
    troubles.time_away += mishap.length;
    return mishap.kind == Kind::partition ? cut_off(host_of(mishap.victim.index), mishap.length)
                                          : take_out(mishap.victim.index, mishap.length);
  }
  Process* victim = has_victim(mishap.kind) ? newest(mishap.victim) : coordinator_.get();
  if (victim == nullptr) {
    return;
  }
  if (mishap.kind == Kind::crash || mishap.kind == Kind::kill_coordinator) {
    victim->strike(Blow::kill);
  } else if (mishap.kind == Kind::haunt) {
    haunt(mishap.victim);
  } else if (mishap.kind == Kind::signal) {
    coordinator_->interrupt();
  } else {
    pause(*victim, mishap.length);
  }
}

void World::pause(Process& victim, Duration length) {
  victim.strike(Blow::freeze);
  timeline.add(timeline.now() + length, nullptr, [&victim] { victim.strike(Blow::thaw); });
}

void World::haunt(Peer victim) {
  for (const auto& process : processes_) {
    if (auto* ghost = dynamic_cast<Client*>(process.get());
        ghost != nullptr && ghost->peer() == victim && !ghost->is_alive()) {
      ghost->echo();
    }
  }
}

void World::cut_off(int host, Duration length) {
  partitions_[host] = std::max(partitions_[host], timeline.now() + length);
  for (int device = 0; device < shape.devices; ++device) {
    if (host_of(device) == host) {
      troubles.away.insert(device);
    }
  }
}

void World::take_out(int device, Duration length) {
  troubles.away.insert(device);
  auto* keeper = static_cast<Keeper*>(newest({PeerRole::keeper, device}));
  if (keeper != nullptr && keeper->leave()) {
    coordinator_->after(length, [this, device] { coordinator_->launch_keeper(device); });
  }
}

Instant World::reachable_at(int device) const {
  const auto partition = partitions_.find(host_of(device));
  return partition == partitions_.end() ? Instant{} : partition->second;
}

Process* World::newest(Peer peer) const {
  Process* last = nullptr;
  for (const auto& process : processes_) {
    last = process->peer() == peer ? process.get() : last;
  }
  return last;
}

Group& World::group_at(const std::string& rendezvous, int size) {
  return groups_.try_emplace(rendezvous, size).first->second;
}

void World::mourn(const Process& dead) {
  for (auto& [rendezvous, group] : groups_) {
    group.mourn(dead);
  }
}

void World::show(const std::string& line) {
  judge.show(fmt::format("  {:9.4f} {}", to_seconds(timeline.now().time_since_epoch()), line));
}

}  // namespace baton::simulation
