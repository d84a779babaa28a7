#include "tests/simulation/process.hpp"

#include "tests/simulation/world.hpp"

namespace baton::simulation {

using namespace protocol;

void Process::run(Job job) {
  if (alive_ && frozen_) {
    backlog_.push_back(std::move(job));
  } else if (alive_) {
    job();
  }
}

void Process::at(Instant due, Job job) { world_.timeline.add(due, this, std::move(job)); }

void Process::after(Duration delay, Job job) { at(world_.timeline.now() + delay, std::move(job)); }

void Process::queue_work(Job job) {
  if (std::exchange(working_, true)) {
    work_.push_back(std::move(job));
  } else {
    job();
  }
}

void Process::end_work() {
  working_ = !work_.empty();
  if (working_) {
    after({}, std::move(work_.front()));
    work_.pop_front();
  }
}

void Process::adopt(Process& child, OnExit on_exit) {
  children_.push_back(&child);
  child.parent_ = this;
  child.on_exit_ = std::move(on_exit);
  if (!alive_) {
    child.strike(Blow::kill);
  }
}

void Process::strike(Blow blow) {
  if (blow == Blow::kill) {
    exit({false, "was killed by signal 9 (Killed)", true});
  } else if (blow == Blow::freeze) {
    frozen_ = true;
  } else {
    world_.timeline.add({}, nullptr, [this] {
      frozen_ = false;
      for (Job& job : std::exchange(backlog_, {})) {
        run(std::move(job));
      }
    });
  }
}

void Process::dismiss(Job on_gone) {
  on_exit_ = nullptr;
  strike(Blow::kill);
  parent_->at(family_gone_at(), std::move(on_gone));
}

void Process::exit(const Exit& exit) {
  // The run ends with the coordinator, which has no parent.
  if (!std::exchange(alive_, false) || parent_ == nullptr) {
    return;
  }
  gone_at_ = world_.timeline.now() + world_.meet(Site::ends, peer_, "life", kDying).time;
  world_.timeline.add(gone_at_, nullptr, [this, exit] {
    for (const core::Holding holding : std::exchange(held_, {})) {
      free(holding);
    }
    parent_->run([this, exit] {
      if (const OnExit on_exit = std::exchange(on_exit_, nullptr)) {
        on_exit(exit);
      }
    });
  });
  world_.mourn(*this);
  for (Process* child : children_) {
    child->strike(Blow::kill);
  }
}

void Process::hold(core::Holding holding) {
  if (alive_ && held_.insert(holding).second) {
    for (const int device : devices()) {
      world_.judge.allocate(device, holding);
    }
  }
}

void Process::release(core::Holding holding) {
  if (alive_ && held_.erase(holding) > 0) {
    free(holding);
  }
}

void Process::free(core::Holding holding) {
  for (const int device : devices()) {
    world_.judge.free(device, holding);
  }
}

void Process::set_alarm(std::optional<Instant> due) {
  alarm_ = due;
  if (!due || *due >= wake_up_) {
    return;
  }
  wake_up_ = *due;
  at(*due, [this, due = *due] {
    if (due == wake_up_) {
      wake_up_ = Instant::max();
      alarm_ && *alarm_ <= world_.timeline.now() ? on_alarm() : set_alarm(alarm_);
    }
  });
}

std::ranges::iota_view<int, int> Process::devices() const {
  const int first =
      peer_.role == PeerRole::trainer ? world_.setup.placement.device_of(peer_.index) : peer_.index;
  const bool is_server = peer_.role == PeerRole::engine && world_.shape.servers != 0;
  return {first, first + (is_server ? world_.shape.engine_ranks : 1)};
}

Instant Process::family_gone_at() const {
  Instant last = gone_at_;
  for (const Process* child : children_) {
    last = std::max(last, child->family_gone_at());
  }
  return last;
}

}  // namespace baton::simulation
