#include "coordinator/shell.hpp"

#include <fmt/core.h>
#include <spdlog/spdlog.h>
#include <unistd.h>

#include <csignal>
#include <cstring>

#include "coordinator/cluster/local.hpp"
#include "coordinator/cluster/machine.hpp"
#include "coordinator/service/service.hpp"
#include "process/limits.hpp"
#include "process/python.hpp"
#include "protocol/blow.hpp"

namespace baton::coordinator {
namespace {

using namespace protocol;

constexpr Peer kTask{PeerRole::task};
constexpr RequestId kFirstRequest{1};
/// Longer than a worker gives its own children.
constexpr std::chrono::seconds kGraceForChildren{2};
/// Each device has up to three connections.
constexpr rlim_t kOpenFiles = 16'384;
constexpr std::chrono::milliseconds kSnapshotInterval{250};

/// What ended the preparation before the task's answer came, if the event is such a thing.
std::optional<std::string> setback(const core::Event& event, Duration limit) {
  if (const auto* exited = std::get_if<core::Exited>(&event)) {
    return fmt::format("{} {}", name_of(kTask), exited->how);
  }
  if (const auto* interrupted = std::get_if<core::Interrupted>(&event)) {
    return fmt::format("stopped by {}", interrupted->signal);
  }
  if (std::holds_alternative<core::Tick>(event)) {
    return fmt::format("waited {}s (cluster.startup_timeout) for {}", to_seconds(limit), name_of(kTask));
  }
  return std::nullopt;
}

}  // namespace

Shell::Shell(std::optional<cluster::Allocation> allocation)
    : allocation_(std::move(allocation)),
      machine_(cluster::inspect_machine()),
      hub_(loop_.io(), endpoint_,
           [this](Peer peer, Envelope envelope) { receive(peer, std::move(envelope)); }) {
  process::allow_open_files(kOpenFiles);
  machine_.sockets = sockets_.path();
  loop_.on_stop_signal(
      [this](int signal) { tell(core::Interrupted{fmt::format("SIG{}", ::sigabbrev_np(signal))}); });
}

Shell::~Shell() {
  on_event_ = [](const core::Event&) {};
  if (launcher_) {
    launcher_->close();
  }
  children_.end_all(kGraceForChildren);
}

void Shell::listen(const job::LoadedJob& loaded) {
  if (loaded.job.cluster.is_networked()) {
    invitation_ = cluster::open_door(hub_, loaded, allocation_);
  }
}

core::Setup Shell::prepare(const job::LoadedJob& loaded) {
  Message answer = ask_task(loaded, Prepare{{loaded.json}});
  auto* prepared = std::get_if<Prepared>(&answer);
  if (prepared == nullptr) {
    throw std::runtime_error("while checking the model, the data and the reward: " + failure_in(answer));
  }
  core::Machine machine = machine_;
  machine.has_the_devices = allocation_ || loaded.job.cluster.launcher == job::Launcher::local;
  if (allocation_) {
    const cluster::Node least = allocation_->least();
    machine.hosts = static_cast<int>(allocation_->nodes.size());
    machine.cores = least.cores;
    machine.memory = least.memory;
    prepared->gpu_memory = least.gpu_memory;
  }
  return core::make_setup(loaded, *prepared, machine);
}

core::Plan Shell::plan(const job::LoadedJob& loaded) {
  const Message answer = ask_task(loaded, Describe{{loaded.json}});
  if (const auto* described = std::get_if<Described>(&answer)) {
    return core::make_plan(loaded, *described, /*longest_prompt=*/0, machine_);
  }
  throw std::runtime_error("while reading the model: " + failure_in(answer));
}

Message Shell::ask_task(const job::LoadedJob& loaded, const Message& request) {
  const Duration limit = loaded.job.cluster.startup_timeout;
  std::optional<Message> answer;
  on_event_ = [&](core::Event event) {
    if (const auto cause = setback(event, limit)) {
      answer = Error{ErrorCode::failed, *cause};
    } else if (Envelope& envelope = std::get<core::Received>(event).envelope;
               envelope.reply_to == kFirstRequest) {
      answer = std::move(envelope.body);
    } else if (envelope.id && std::holds_alternative<Hello>(envelope.body)) {
      hub_.send(kTask, Envelope::reply(*envelope.id, Ok{}));
      hub_.send(kTask, Envelope::request(kFirstRequest, request));
    }
  };
  launch_task();
  loop_.set_alarm(Clock::now() + limit, [this] { on_event_(core::Tick{}); });
  loop_.run_until([&] { return answer.has_value(); });

  if (const auto* error = std::get_if<Error>(&*answer);
      error != nullptr && error->code == ErrorCode::bad_input) {
    throw loaded.origins.blame(error->key.value_or(""), error->message);
  }
  return std::move(*answer);
}

template <class Machine>
void Shell::drive(Machine& machine, const core::Setup& setup, const Observer& observer,
                  const std::function<void(bool interrupted)>& after) {
  bool ended = false;
  Instant next_snapshot = Clock::now();
  on_event_ = [&](core::Event event) {
    const bool interrupted = std::holds_alternative<core::Interrupted>(event);
    const Instant now = Clock::now();
    for (const core::Effect& effect : machine.handle(now, std::move(event))) {
      if (const auto* record = std::get_if<core::Record>(&effect)) {
        ended = ended || std::holds_alternative<core::End>(*record);
        observer.record(*record);
      } else {
        carry_out(setup, effect);
      }
    }
    if (ended) {
      return;
    }
    after(interrupted);
    std::optional<Instant> alarm = machine.next_tick();
    if (now >= next_snapshot) {
      observer.snapshot(machine.snapshot());
      next_snapshot = now + kSnapshotInterval;
    } else {
      // This may be the last change before a long wait.
      alarm = std::min(alarm.value_or(next_snapshot), next_snapshot);
    }
    loop_.set_alarm(alarm, [this] { on_event_(core::Tick{}); });
  };
  launcher_ = make_launcher(setup);
  on_event_(core::Begin{});
  loop_.run_until([&] { return ended; });
}

void Shell::run(const core::Setup& setup, const core::History& history, const Observer& observer) {
  core::Core core(setup, history, kFirstRequest);
  drive(core, setup, observer, [](bool interrupted) {
    if (interrupted) {
      spdlog::warn("stopping after a checkpoint. A second signal stops at once");
    }
  });
}

void Shell::serve(const core::Setup& setup, const Observer& observer,
                  const std::function<void(const std::string&)>& on_ready) {
  service::Service service(setup, kFirstRequest);
  drive(service, setup, observer, [&, was_ready = false](bool /*interrupted*/) mutable {
    if (service.is_ready() && !std::exchange(was_ready, true)) {
      on_ready(endpoint_);
    }
  });
}

void Shell::receive(Peer peer, Envelope envelope) {
  if (peer.role == PeerRole::keeper) {
    launcher_->receive(peer.index, envelope);
  } else {
    on_event_(core::Received{peer, std::move(envelope)});
  }
}

void Shell::tell(core::Event event) {
  // Slurm sends SIGTERM to every task, and perhaps as a warning first. A second signal would stop at once.
  const auto* interrupted = std::get_if<core::Interrupted>(&event);
  if (!allocation_ || interrupted == nullptr || interrupted->signal != "SIGTERM" ||
      !std::exchange(is_preempted_, true)) {
    on_event_(std::move(event));
  }
}

std::unique_ptr<cluster::Launcher> Shell::make_launcher(const core::Setup& setup) {
  cluster::Means means{loop_, children_, hub_, [this](core::Event event) { tell(std::move(event)); }};
  if (invitation_) {
    return std::make_unique<cluster::Keepers>(std::move(means), setup, *invitation_, allocation_);
  }
  return std::make_unique<cluster::LocalLauncher>(std::move(means), setup, endpoint_);
}

void Shell::carry_out(const core::Setup& setup, const core::Effect& effect) {
  if (const auto* send = std::get_if<core::Send>(&effect)) {
    hub_.send(send->peer, send->envelope);
  } else if (const auto* launch = std::get_if<core::LaunchWorker>(&effect)) {
    launch_worker(setup, launch->index);
  } else if (const auto* dismissal = std::get_if<core::Dismiss>(&effect)) {
    dismiss(setup, dismissal->peer);
  } else if (const auto* strike = std::get_if<core::StrikeChild>(&effect)) {
    strike->peer == kTask ? children_.signal(task_, signal_for(strike->blow))
                          : launcher_->strike(strike->peer.index, strike->blow);
  } else {
    launch_task();
  }
}

void Shell::dismiss(const core::Setup& setup, Peer peer) {
  hub_.dismiss(peer);
  if (peer == kTask) {
    children_.dismiss(task_, [this] { on_event_(core::Gone{kTask}); });
    return;
  }
  if (const auto rank = setup.placement.trainer_on(peer.index)) {
    hub_.dismiss({PeerRole::trainer, *rank});
  }
  launcher_->dismiss(peer.index);
}

void Shell::launch_task() {
  auto command = process::python_side_command(machine_.python, 1,
                                              process::python_module(machine_.python, "baton._task"));
  command.arguments.push_back(endpoint_);
  if (::isatty(STDERR_FILENO) != 0) {
    // The task downloads a hub model, which would look like a hang without its progress.
    command.environment.erase("HF_HUB_DISABLE_PROGRESS_BARS");
  }
  hub_.expect(kTask);
  task_ = children_.spawn(command, [this](const process::Exit& exit) {
    on_event_(core::Exited{kTask, exit.clean, exit.how, exit.killed});
  });
}

void Shell::launch_worker(const core::Setup& setup, int index) {
  if (const auto rank = setup.placement.trainer_on(index)) {
    hub_.expect({PeerRole::trainer, *rank},
                setup.start.trainer_command.empty() ? Succession::allowed : Succession::refused);
  }
  hub_.expect({PeerRole::worker, index});
  launcher_->launch(index);
}

}  // namespace baton::coordinator
