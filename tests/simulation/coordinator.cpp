#include "tests/simulation/coordinator.hpp"

#include "coordinator/core/core.hpp"
#include "tests/simulation/task.hpp"
#include "tests/simulation/worker.hpp"

namespace baton::simulation {
namespace {

using namespace protocol;

constexpr Peer kTask{PeerRole::task};
constexpr RequestId kFirstRequest{1};
constexpr int kEventsPerSnapshot = 32;

/// Nothing for one that a later run does not depend on.
const char* cue_of(const core::Record& record) {
  if (std::holds_alternative<core::CheckpointBegun>(record)) {
    return "begin_checkpoint";
  }
  if (std::holds_alternative<core::Checkpoint>(record)) {
    return "commit_checkpoint";
  }
  if (std::holds_alternative<Fault>(record)) {
    return "record_fault";
  }
  if (std::holds_alternative<core::StepRecord>(record)) {
    return "record_step";
  }
  return std::holds_alternative<core::End>(record) ? "record_end" : nullptr;
}

}  // namespace

// The coordinator is no peer. The task's name stands for it in the cues of its records.
Coordinator::Coordinator(World& world) : Process(world, kTask), routes_(world.setup.placement) {}

Coordinator::~Coordinator() = default;

void Coordinator::launch_task() {
  roster_.expect(kTask);
  children_[kTask] = &world_.spawn<Task>(*this, reporter_for(kTask));
}

void Coordinator::receive(Client& sender, Envelope envelope) {
  auto [from, message, answer] =
      roster_.receive(sender.incarnation(), {sender.incarnation(), std::move(envelope)});
  if (dismissed_.contains(&sender)) {
    if (message) {
      violate("incarnation", "'{}' is heard from a {} that was dismissed", type_of(message->body),
              name_of(from));
    }
    world_.judge.count(Branch::dismissed_unheard);
  }
  if (answer) {
    sender.send_to_client(std::move(*answer));
  }
  if (message) {
    heard_[from] = &sender;
    if (const auto* hello = std::get_if<Hello>(&message->body); hello != nullptr && hello->address) {
      routes_.heard(*hello->address);
    }
    if (std::holds_alternative<Leave>(message->body)) {
      leavers_.insert(from);
    }
    core_ ? handle(core::Received{from, std::move(*message)}) : prepare(std::move(*message));
  }
}

void Coordinator::interrupt() {
  after({}, [this] { handle(core::Interrupted{"SIGINT"}); });
}

bool Coordinator::has_heard_all_leave() const {
  return std::ssize(leavers_) == world_.setup.placement.trainers;
}

void Coordinator::prepare(Envelope envelope) {
  if (envelope.id) {
    for (core::Send send : {core::Send{kTask, Envelope::reply(*envelope.id, Ok{})},
                            core::Send{kTask, Envelope::request(kFirstRequest, Prepare{})}}) {
      carry_out(send);
    }
  } else {
    core_ = std::make_unique<core::Core>(world_.setup, world_.disk.journal, kFirstRequest);
    if (world_.shape.host_size > 0) {
      seats_.emplace(world_.shape.devices, world_.setup.job.cluster.lease);
    }
    for (int device = 0; seats_ && device < world_.shape.devices; ++device) {
      if (world_.setup.placement.has_worker(device)) {
        launch_keeper(device);
      }
    }
    handle(core::Begin{});
  }
}

void Coordinator::handle(core::Event event) {
  routes_.next_event();
  for (core::Effect& effect : core_->handle(world_.timeline.now(), std::move(event))) {
    if (is_alive()) {
      std::visit([this](auto& alternative) { carry_out(alternative); }, effect);
    }
  }
  if (is_alive()) {
    check_waits();
    set_alarm(core_->next_tick());
  }
}

void Coordinator::check_waits() {
  if (!core_->next_tick() || (++events_ % kEventsPerSnapshot == 0 && core_->snapshot().waits.empty())) {
    violate("progress", "in stage {}, the core waits for no one by name", core_->snapshot().stage);
  }
}

bool Coordinator::reaches(Peer peer, std::string_view effect) {
  world_.meet(Site::effect, peer, effect, {});
  return is_alive();
}

void Coordinator::carry_out(const core::LaunchWorker& launch) {
  const Peer peer{PeerRole::worker, launch.index};
  if (!reaches(peer, "launch")) {
    return;
  }
  require_no_worker(launch.index);
  if (const auto rank = world_.setup.placement.trainer_on(launch.index)) {
    roster_.expect({PeerRole::trainer, *rank});
  } else if (const Process* trainer = world_.newest({PeerRole::trainer, 0});
             started_up_ && trainer != nullptr && trainer->is_alive()) {
    world_.judge.count(Branch::worker_relaunch);
  }
  roster_.expect(peer);
  if (seats_) {
    seats_->launch(launch.index);
    carry_out_for_seats();
  } else {
    children_[peer] = &world_.spawn<Worker>(*this, reporter_for(peer), launch.index);
  }
}

void Coordinator::require_no_worker(int device) const {
  if (const Process* last = world_.newest({PeerRole::worker, device}); last != nullptr && last->is_alive()) {
    violate("incarnation", "worker {} is launched while its predecessor runs", device);
  }
}

void Coordinator::carry_out(const core::LaunchTask& /*launch*/) {
  if (reaches(kTask, "launch")) {
    launch_task();
  }
}

void Coordinator::carry_out(core::Send& send) {
  const Message& body = send.envelope.body;
  started_up_ =
      started_up_ || std::holds_alternative<Sleep>(body) || std::holds_alternative<PauseGeneration>(body);
  if (world_.shape.servers != 0 && send.peer.role == PeerRole::trainer &&
      std::holds_alternative<Sleep>(body) && core_->snapshot().stage == name_of(core::Stage::make_room)) {
    world_.judge.count(Branch::room_made);
  }
  if (const auto* pause = std::get_if<PauseGeneration>(&body);
      pause != nullptr && pause->abort && core_->snapshot().stage == name_of(core::Stage::shed)) {
    world_.judge.count(Branch::shed);
    world_.judge.outline(name_of(send.peer) + " sheds its samples");
  }
  if (const auto* update = std::get_if<UpdateWeights>(&body);
      update != nullptr && (seats_ || update->itinerary)) {
    routes_.sent(send.peer.index, *update);
  }
  world_.judge.samples().sent(body);
  if (roster_.send(send.peer, send.envelope)) {
    heard_.at(send.peer)->send_to_client(std::move(send.envelope));
  }
}

void Coordinator::carry_out(const core::Dismiss& dismissal) {
  const Peer peer = dismissal.peer;
  if (!reaches(peer, "dismiss")) {
    return;
  }
  stop_hearing(peer);
  if (const auto rank = peer == kTask ? std::nullopt : world_.setup.placement.trainer_on(peer.index)) {
    stop_hearing({PeerRole::trainer, *rank});
  }
  if (seats_ && peer != kTask) {
    routes_.dismissed(peer.index);
    seats_->dismiss(peer.index);
    carry_out_for_seats();
  } else {
    children_.at(peer)->dismiss([this, peer] { handle(core::Gone{peer}); });
  }
}

void Coordinator::carry_out(const core::StrikeChild& strike) {
  if (!reaches(strike.peer, "strike")) {
    return;
  }
  if (seats_ && strike.peer != kTask) {
    seats_->strike(strike.peer.index, strike.blow);
    carry_out_for_seats();
  } else {
    children_.at(strike.peer)->strike(strike.blow);
  }
}

void Coordinator::carry_out(const core::Record& record) {
  if (const char* cue = cue_of(record); cue != nullptr && !reaches(kTask, cue)) {
    return;
  }
  world_.judge.record(record);
  if (const auto* recovery = std::get_if<core::RecoveryRecord>(&record)) {
    check_blame(*recovery);
  }
  write_journal(record);
  if (const auto* end = std::get_if<core::End>(&record)) {
    end_ = *end;
    exit({});
  }
}

void Coordinator::check_blame(const core::RecoveryRecord& record) const {
  const Troubles& troubles = world_.troubles;
  const core::Placement& placement = world_.setup.placement;
  const auto may_be_the_cause = [&](int device) {
    return placement.trainer_on(device) || placement.engine_on(device) == record.peer.index;
  };
  if (record.peer.role == PeerRole::engine && !record.excused && troubles.faults.empty() &&
      std::ranges::all_of(troubles.mishaps, needs_hosts) &&
      std::ranges::none_of(troubles.away, may_be_the_cause)) {
    violate("blame", "{} pays for the absence of others: {}", name_of(record.peer), record.reason);
  }
}

// The roster knows an incarnation by its hello. One that it never heard can pass for its successor.
void Coordinator::stop_hearing(Peer peer) {
  roster_.dismiss(peer);
  leavers_.erase(peer);
  if (const auto heard = heard_.extract(peer)) {
    dismissed_.insert(heard.mapped());
  }
}

void Coordinator::write_journal(const core::Record& record) {
  Disk& disk = world_.disk;
  if (const auto* fault = std::get_if<Fault>(&record)) {
    disk.journal.fired_faults.push_back(*fault);
    world_.troubles.faults.push_back(fault->action);
  } else if (const auto* begun = std::get_if<core::CheckpointBegun>(&record)) {
    Disk::Folder& folder = disk.folders[core::checkpoint_folder(world_.setup.job, begun->version)];
    if (std::ranges::any_of(std::exchange(folder, {}), [](const auto& file) { return !file.second; })) {
      world_.judge.count(Branch::torn_checkpoint);
    }
  } else if (const auto* checkpoint = std::get_if<core::Checkpoint>(&record)) {
    disk.journal.checkpoint = *checkpoint;
    const std::string kept = core::checkpoint_folder(world_.setup.job, checkpoint->version);
    std::erase_if(disk.folders, [&](const auto& folder) { return folder.first != kept; });
  }
}

Process::OnExit Coordinator::reporter_for(Peer peer) {
  return [this, peer](const Exit& exit) { handle(core::Exited{peer, exit.clean, exit.how, exit.killed}); };
}

}  // namespace baton::simulation
