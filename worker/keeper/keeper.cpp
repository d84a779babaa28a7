#include "worker/keeper/keeper.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <spdlog/spdlog.h>

#include "process/socket_folder.hpp"
#include "protocol/network.hpp"
#include "worker/keeper/visit.hpp"

namespace baton::worker {
namespace {

using namespace protocol;
using namespace std::chrono_literals;

constexpr auto kKnockPatience = 5s;
constexpr auto kRetryInterval = 500ms;
/// Longer than a worker gives its own children.
constexpr auto kGraceForWorker = 2s;

std::string describe(Answer answer, const Invitation& invitation) {
  const std::string coordinator = fmt::format("{}:{}", invitation.address, invitation.port);
  switch (answer) {
    case Answer::nobody_listens:
      return fmt::format(
          "nothing accepts connections at {}. The job has ended, or runs on another host's loopback, "
          "or a firewall is in the way",
          coordinator);
    case Answer::wrong_server_key:
      return fmt::format(
          "the handshake with {} failed, as it does not have this invitation's keys. Each run "
          "makes new ones",
          coordinator);
    case Answer::unlisted_key:
      return fmt::format("the coordinator at {} refused this invitation's key", coordinator);
    default:
      return fmt::format("{} did not answer in {}s. Check the route and the firewall", coordinator,
                         kKnockPatience.count());
  }
}

std::vector<int> devices_for(const JoinOptions& options, const Invitation& invitation) {
  if (options.slurm_task) {
    return {invitation.launched.at(*options.slurm_task)};
  }
  if (!options.device && invitation.open.empty()) {
    throw std::invalid_argument("the job has no room for more. Start it with cluster.spare_devices");
  }
  if (!options.device) {
    return invitation.open;
  }
  if (std::ranges::count(invitation.launched, *options.device) +
          std::ranges::count(invitation.open, *options.device) ==
      0) {
    throw std::invalid_argument(fmt::format("the job has no worker {} (--index)", *options.device));
  }
  return {*options.device};
}

class Keeper {
 public:
  explicit Keeper(JoinOptions options) : options_(std::move(options)) {
    loop_.on_stop_signal([this](int) {
      if (options_.slurm_task && visit_ && visit_->device()) {
        // The trainer is needed for the checkpoint.
        visit_->announce({.preempted = true});
      } else {
        is_leaving_ = true;
      }
    });
  }

  void run() {
    if (!find_job()) {
      return;
    }
    devices_ = devices_for(options_, invitation_);
    ward_.emplace(children_, folder_.path(), invitation_, options_.host, options_.shares_gpu);
    while (take_seat() && serve() && await_coordinator()) {
    }
  }

 private:
  // Each of these four returns false when the keeper is to end.

  bool find_job() {
    for (const Instant deadline = Clock::now() + options_.wait; !is_leaving_; pause()) {
      try {
        file_ = std::filesystem::is_regular_file(options_.job) ? options_.job : invitation_file(options_.job);
        invitation_ = read_invitation(file_);
        const Answer answer = knock(invitation_.endpoint(), kKnockPatience);
        if (answer == Answer::admitted) {
          return true;
        }
        throw std::invalid_argument(describe(answer, invitation_));
      } catch (const std::invalid_argument&) {
        if (Clock::now() >= deadline) {
          throw;
        }
      }
    }
    return false;
  }

  bool take_seat() {
    // A device stays taken until the lease of a keeper that was lost has run out.
    const Instant deadline = Clock::now() + from_seconds(invitation_.lease_s) + kKnockPatience;
    for (bool warned = has_joined_; !is_leaving_; pause()) {
      visit_.emplace(loop_, *ward_, invitation_, options_.host, devices_);
      loop_.run_until([this] { return visit_->device() || visit_->end(); });
      if (visit_->end() != Visit::End::no_free_device) {
        return true;
      }
      const std::string problem = fmt::format("device {} has a keeper already", fmt::join(devices_, ", "));
      if (Clock::now() >= deadline) {
        throw std::invalid_argument(problem);
      }
      if (!std::exchange(warned, true)) {
        spdlog::warn("{}. Waiting {}s (cluster.lease), in case that was lost", problem, invitation_.lease_s);
      }
    }
    return false;
  }

  bool serve() {
    if (const auto device = visit_->device()) {
      devices_ = {*device};
      has_joined_ = true;
    }
    loop_.run_until([this] { return is_leaving_ || visit_->end(); });
    if (visit_->end() == Visit::End::job_over) {
      children_.end_all(kGraceForWorker);
      visit_->confirm_end();
      return false;
    }
    stop_worker();
    if (visit_->end() == Visit::End::not_understood) {
      throw std::invalid_argument(
          fmt::format("the coordinator at {} answered: {}. Use one release of Baton on all hosts",
                      invitation_.address, visit_->refusal()));
    }
    if (is_leaving_) {
      visit_->announce({.preempted = false});
      return false;
    }
    visit_.reset();
    spdlog::warn("cut off from the coordinator at {}, so the worker is stopped. Trying to rejoin",
                 invitation_.address);
    return true;
  }

  void stop_worker() {
    // A process that is stuck in a driver can outlive SIGKILL.
    constexpr std::chrono::seconds kPatience{60};
    bool is_gone = false;
    bool is_late = false;
    process::Alarm deadline(loop_);
    deadline.set(Clock::now() + kPatience, [&] { is_late = true; });
    ward_->stop([&] { is_gone = true; });
    loop_.run_until([&] { return is_gone || is_late; });
    if (!is_gone) {
      throw std::runtime_error(
          fmt::format("waited {}s for its worker's processes to end after SIGKILL", kPatience.count()));
    }
  }

  bool await_coordinator() {
    for (const Instant deadline = Clock::now() + from_seconds(invitation_.startup_timeout_s); !is_leaving_;
         pause()) {
      const Answer answer = knock(invitation_.endpoint(), kKnockPatience);
      if (answer == Answer::admitted) {
        return true;
      }
      // A connection is also refused while a route is down, so that alone does not end the wait.
      if (Clock::now() >= deadline || !is_still_invited()) {
        throw std::runtime_error("gave up on the job: " + describe(answer, invitation_));
      }
    }
    return false;
  }

  /// A run removes its invitation when it ends, and the next one makes other keys.
  bool is_still_invited() const try {
    return read_invitation(file_).keys.server_public == invitation_.keys.server_public;
  } catch (const std::invalid_argument&) {
    std::error_code is_unreachable;
    return std::filesystem::exists(file_, is_unreachable) || is_unreachable;
  }

  void pause() {
    bool is_over = false;
    loop_.set_alarm(Clock::now() + kRetryInterval, [&] { is_over = true; });
    loop_.run_until([&] { return is_over; });
  }

  JoinOptions options_;
  process::SocketFolder folder_;
  process::Loop loop_;
  process::Children children_{loop_};
  std::filesystem::path file_;
  Invitation invitation_{};
  std::vector<int> devices_;
  bool has_joined_ = false;
  bool is_leaving_ = false;
  std::optional<Ward> ward_;
  std::optional<Visit> visit_;
};

}  // namespace

void keep(const JoinOptions& options) { Keeper(options).run(); }

}  // namespace baton::worker
