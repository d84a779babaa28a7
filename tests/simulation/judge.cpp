#include "tests/simulation/judge.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>

#include "tests/simulation/setup.hpp"

namespace baton::simulation {
namespace {

using namespace protocol;

void uphold(const invariants::Verdict& verdict) {
  if (verdict) {
    throw Violation{name_of(verdict->promise), verdict->detail};
  }
}

}  // namespace

Judge::Judge(const Shape& shape, const core::Setup& setup, const Disk& disk, std::vector<Weights> lineage,
             Detail detail, Outcome& outcome)
    : shape_(shape),
      setup_(setup),
      disk_(disk),
      lineage_(std::move(lineage)),
      detail_(detail),
      outcome_(outcome),
      samples_(shape_, lineage_, outcome.tally),
      as_happened_(facts_of(shape)) {}

void Judge::begin_run() {
  uphold(as_happened_.start(checkpoint()));
  as_logged_ = as_happened_;
  samples_.return_to(disk_.journal.checkpoint);
  memory_.assign(shape_.devices, {});
  restarts_.clear();
  retired_ = 0;
  unfired_ = 0;
  step_ = format_as(checkpoint());
  if (step_ > 0) {
    count(Branch::resume);
  }
  outline(fmt::format("start at version {}", step_));
}

void Judge::record(const core::Record& record) {
  std::visit([this](const auto& alternative) { this->on(alternative); }, record);
  if (!std::holds_alternative<core::PhaseRecord>(record)) {
    uphold(as_happened_.check(record));
  }
  if (as_logged_) {
    uphold(as_logged_->check(record));
  }
}

void Judge::check_result() const {
  if (disk_.model != weights_of(Version{shape_.steps})) {
    violate("result", "the job says that it is done, and has not saved the weights of an unbroken run");
  }
  for (const auto& [position, row] : as_happened_.committed()) {
    if (row != row_at(shape_, position)) {
      violate("result", "row {} was trained at position {}", row, position);
    }
  }
  samples_.check_result();
}

void Judge::phase_ended(int device, const PhaseEnded& phase) {
  uphold(as_happened_.check(core::PhaseRecord{setup_.placement.engine_on(device), device, phase}));
}

void Judge::worker_fired(const Fault& fault) {
  // A notice that was late or came twice leaves the core with a wrong count.
  if (as_logged_) {
    require_unfired(fault);
  }
}

void Judge::trained(Version version, Weights weights) {
  if (format_as(version) == std::ssize(lineage_)) {
    lineage_.push_back(weights);
  } else if (!shape_.is_plain()) {
    lineage_.at(format_as(version)) = weights;
  } else if (weights != weights_of(version)) {
    violate("training", "step {} gave other weights than in an unbroken run", version);
  }
}

void Judge::generating(int device, Version version, Weights weights) const {
  if (weights != weights_of(version)) {
    violate("weights", "engine {} gives tokens of version {} from other weights", device, version);
  }
}

void Judge::allocate(int device, core::Holding holding) {
  if (!memory_[device].leased.contains(holding)) {
    violate("lease", "device {} takes {} without a lease", device, name_of(holding));
  }
  if (!memory_[device].used.insert(holding).second) {
    violate("lease", "device {} takes {} while an earlier process has it", device, name_of(holding));
  }
}

void Judge::on(const core::LeaseRecord& record) {
  memory_[record.device].leased = record.held;
  for (const core::Holding holding : memory_[record.device].used) {
    if (!record.held.contains(holding)) {
      violate("lease", "device {} gives up the lease of {} while it is in use", record.device,
              name_of(holding));
    }
  }
}

void Judge::on(const core::RecoveryRecord& record) {
  outline(fmt::format("{} ({}), version {}{}", name_of(record.remedy), name_of(record.peer), record.version,
                      record.excused ? ", excused" : ""),
          record.reason);
  if (record.excused && !setup_.placement.streams) {
    violate("policy", "{} is excused, and has no relay to blame", name_of(record.peer));
  }
  record.excused ? count(Branch::excused) : hold_to_policy(record);
  const Branch restart = record.peer.role == PeerRole::task ? Branch::task_restart : Branch::engine_restart;
  count(std::array{Branch::retry, restart, Branch::retire, Branch::roll_back}.at(
      static_cast<std::size_t>(record.remedy)));
  if (record.remedy == core::Remedy::roll_back) {
    step_ = format_as(record.version);
    samples_.return_to(disk_.journal.checkpoint);
  }
}

void Judge::on(const core::DeviceRecord& record) {
  outline(fmt::format("device {}: {}", record.device, name_of(record.change)));
  if (record.change == core::DeviceChange::cut_off || record.change == core::DeviceChange::given_up) {
    count(record.change == core::DeviceChange::cut_off ? Branch::cut_off : Branch::given_up);
  }
}

void Judge::on(const core::CatchUpRecord& record) {
  outline(fmt::format("engine {} {} version {}", record.engine, record.failure ? "misses" : "catches up with",
                      record.version),
          record.failure.value_or(""));
  count(record.failure ? Branch::missed_catch_up : Branch::caught_up);
}

void Judge::on(const Fault& fault) {
  outline(to_text(fault));
  require_unfired(fault);
  count(Branch::rehearsed_fault);
}

void Judge::on(const core::UnfiredFault& record) {
  outline("unfired " + to_text(record.fault));
  require_unfired(record.fault);
  count(Branch::unfired_fault);
  ++unfired_;
}

void Judge::on(const core::StepRecord& record) {
  outline(shape_.is_plain()
              ? fmt::format("step {}", record.step)
              : fmt::format("step {}: positions {}, versions {} to {}", record.step,
                            fmt::join(record.positions, " "), record.oldest_version, record.newest_version));
  samples_.on(record);
  if (shape_.saves_checkpoints != 0 && step_ % shape_.checkpoint_every == 0 &&
      checkpoint() != Version{step_}) {
    violate("checkpoint", "step {} ends, and step {} has had no checkpoint", record.step, step_);
  }
  if (setup_.placement.engines() - retired_ < shape_.min_engines) {
    violate("policy", "step {} ends with fewer engines than the job asks for", record.step);
  }
  step_ = record.step;
}

void Judge::on(const core::FilteredRecord& record) {
  outline(fmt::format("filtered {}", record.position));
  samples_.on(record);
}

void Judge::on(const core::EvalRecord& record) {
  outline(fmt::format("set {} evaluated on version {}", record.set, record.version));
  samples_.on(record);
}

void Judge::on(const core::CheckpointBegun& record) {
  if (record.version == checkpoint()) {
    violate("checkpoint", "the folder of the last checkpoint, version {}, is emptied", record.version);
  }
}

void Judge::on(const core::Checkpoint& record) {
  std::string carried;
  for (const CarriedGroup& group : record.carried) {
    std::size_t tokens = 0;
    for (const Sample& sample : group.samples) {
      tokens += sample.response.size();
    }
    carried += tokens == 0 ? "" : fmt::format(", position {} with {} tokens", group.position, tokens);
  }
  outline(fmt::format("checkpoint {}{}", record.version, carried));
  samples_.on(record);
  Disk::Folder named;
  for (const StoredFile& file : record.files) {
    named[file.name] = weights_of(record.version);
  }
  if (std::ssize(record.files) != setup_.placement.trainers ||
      named != disk_.folders.at(core::checkpoint_folder(setup_.job, record.version))) {
    violate("checkpoint", "version {} is committed without a whole file of it from each rank",
            record.version);
  }
}

void Judge::on(const core::End& record) {
  outline(record.failure ? fmt::format("{}, and can resume from version {}",
                                       record.signal ? "stopped" : "failed", record.checkpoint)
                         : "done",
          record.failure.value_or(""));
  // The budget is enough for any job that takes its turns.
  if (record.failure && record.failure->find("has no room for") != std::string::npos) {
    violate("lease", "the core has asked for more than a device has: {}", *record.failure);
  }
  if (record.checkpoint != checkpoint()) {
    violate("checkpoint", "the job ends with a checkpoint of version {}, and the journal has {}",
            record.checkpoint, checkpoint());
  }
  if (!record.signal && disk_.journal.fired_faults.size() + unfired_ != setup_.job.faults.size()) {
    violate("faults", "a fault has neither fired nor been reported");
  }
}

void Judge::hold_to_policy(const core::RecoveryRecord& record) {
  using enum core::Remedy;
  if (shape_.halt != 0 || (record.remedy == retry && shape_.update_retries == 0)) {
    violate("policy", "the job allows no {}", name_of(record.remedy));
  }
  // An engine that fails at start-up takes all workers with it, and its own record has counted that.
  const bool of_trainer =
      record.remedy == roll_back && record.peer.role != PeerRole::engine &&
      (record.peer.role == PeerRole::trainer || setup_.placement.trainer_on(record.peer.index));
  int& restarts = restarts_[of_trainer ? Peer{PeerRole::trainer} : record.peer];
  restarts += record.remedy == restart || of_trainer ? 1 : 0;
  retired_ += record.remedy == retire ? 1 : 0;
  if (restarts > shape_.max_restarts || (record.remedy == retire && restarts < shape_.max_restarts)) {
    violate("policy", "{} for {} with {} restarts of {}", name_of(record.remedy), name_of(record.peer),
            restarts, shape_.max_restarts);
  }
}

void Judge::require_unfired(const Fault& fault) const {
  if (std::ranges::count(disk_.journal.fired_faults, fault) >= std::ranges::count(setup_.job.faults, fault)) {
    violate("faults", "'{}' comes again after it has fired", to_text(fault));
  }
}

void Judge::outline(std::string line, const std::string& reason) {
  if (shows(Detail::outline)) {
    show(shows(Detail::everything) && !reason.empty() ? line + ": " + reason : std::move(line));
  }
}

Version Judge::checkpoint() const {
  return disk_.journal.checkpoint ? disk_.journal.checkpoint->version : Version{0};
}

}  // namespace baton::simulation
