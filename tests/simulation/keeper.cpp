#include "tests/simulation/keeper.hpp"

#include "tests/simulation/coordinator.hpp"
#include "tests/simulation/worker.hpp"

namespace baton::simulation {
namespace {

using namespace protocol;

constexpr int kBeatsInALease = 8;
/// Most of a short job.
constexpr Span kUntilASpareComes{1'000, 6'000'000};

}  // namespace

Keeper::Keeper(World& world, int device) : Process(world, {PeerRole::keeper, device}) {
  after({}, [this, device] {
    const Luck luck = world_.meet(Site::in, peer(), "launch",
                                  world_.setup.placement.is_spare(device) ? kUntilASpareComes : kLongWork);
    if (luck.kind != Kind::fail) {
      after(luck.time, [this] { beat(); });
    }
  });
}

void Keeper::beat() {
  const Instant now = world_.timeline.now();
  if (!is_leaving_ && world_.reachable_at(peer().index) <= now) {
    sent_at_[last_request_ = next(last_request_)] = now;
    send(Envelope::request(last_request_,
                           is_seated_ ? Message(Heartbeat{}) : Hello{peer().role, peer().index}));
  }
  after(world_.setup.job.cluster.lease / kBeatsInALease, [this] { beat(); });
}

void Keeper::send_to_keeper(int visit, Envelope envelope) {
  at(arrival(), [this, visit, envelope = std::move(envelope)] {
    if (visit == visit_ && !is_leaving_) {
      receive(envelope);
    }
  });
}

void Keeper::receive(const Envelope& envelope) {
  if (envelope.reply_to) {
    const Instant expiry = sent_at_.extract(*envelope.reply_to).mapped() + world_.setup.job.cluster.lease / 2;
    is_seated_ = true;
    expiry <= world_.timeline.now() ? on_alarm() : set_alarm(expiry);
  } else if (std::holds_alternative<StartWorker>(envelope.body)) {
    world_.coordinator().require_no_worker(peer().index);
    worker_ = &world_.spawn<Worker>(
        *this,
        [this](const Exit& exit) {
          send(Envelope::notice(ProcessExited{PeerRole::worker, exit.clean, exit.how, exit.killed}));
        },
        peer().index);
  } else if (std::holds_alternative<StopWorker>(envelope.body)) {
    end_worker([this, id = *envelope.id, visit = visit_] {
      if (visit == visit_) {
        send(Envelope::reply(id, Ok{}));
      }
    });
  } else if (worker_ != nullptr) {
    worker_->strike(std::get<Strike>(envelope.body).blow);
  }
}

void Keeper::on_alarm() {
  set_alarm(std::nullopt);
  end_worker([] {});
  ++visit_;
  is_seated_ = false;
}

bool Keeper::leave() {
  if (std::exchange(is_leaving_, true)) {
    return false;
  }
  // A mishap may strike in the middle of its work.
  after({}, [this] {
    end_worker([this] {
      send(Envelope::notice(Leaving{}));
      exit({true, "exited with status 0"});
    });
  });
  return true;
}

void Keeper::end_worker(Job on_gone) {
  worker_ != nullptr ? worker_->dismiss(std::move(on_gone)) : after({}, std::move(on_gone));
}

void Keeper::send(Envelope envelope) {
  Coordinator& coordinator = world_.coordinator();
  coordinator.at(arrival(), [&coordinator, visit = Visit{this, visit_}, envelope = std::move(envelope)] {
    coordinator.receive(visit, envelope);
  });
}

Instant Keeper::arrival() const {
  return std::max(world_.timeline.now(), world_.reachable_at(peer().index)) +
         std::chrono::microseconds(kWire.least_us);
}

}  // namespace baton::simulation
