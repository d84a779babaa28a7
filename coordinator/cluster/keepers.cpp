#include "coordinator/cluster/keepers.hpp"

#include <fmt/format.h>

#include <csignal>

#include "process/programs.hpp"
#include "protocol/network.hpp"

namespace baton::cluster {
namespace {

namespace fs = std::filesystem;
using namespace protocol;

/// A keeper gives its worker 2 s. One that is cut off ends by itself.
constexpr std::chrono::seconds kGraceForKeepers{5};

std::string choose_address(const job::Cluster& cluster, const std::optional<Allocation>& allocation) {
  if (!cluster.address) {
    return allocation ? allocation->own_address() : "127.0.0.1";
  }
  std::string address = address_of(*cluster.address);
  if (address == "0.0.0.0") {
    throw std::runtime_error(
        "other hosts are told to connect to it, so it must be one address of this machine");
  }
  if (address.starts_with("127.") && allocation && allocation->nodes.size() > 1) {
    throw std::runtime_error(fmt::format("is {} here, which other nodes cannot reach", address));
  }
  return address;
}

void list_devices(const core::Setup& setup, Invitation& invitation) {
  const core::Placement& placement = setup.placement;
  const bool external = setup.job.cluster.launcher == job::Launcher::external;
  for (int device = 0; device < placement.devices; ++device) {
    if (!external && !placement.is_spare(device)) {
      invitation.launched.push_back(device);
    } else if (placement.has_worker(device)) {
      invitation.open.push_back(device);
    }
  }
}

}  // namespace

Invitation open_door(Hub& hub, const job::LoadedJob& loaded, const std::optional<Allocation>& allocation) {
  const job::Cluster& cluster = loaded.job.cluster;
  Invitation invitation{.protocol = kProtocolVersion,
                        .keys = make_keys(),
                        .lease_s = to_seconds(cluster.lease),
                        .startup_timeout_s = to_seconds(cluster.startup_timeout)};
  try {
    invitation.address = choose_address(cluster, allocation);
    invitation.port = cluster.port.value_or(0);
    const std::string bound = hub.listen(invitation.endpoint());
    invitation.port = std::stoi(bound.substr(bound.rfind(':') + 1));
  } catch (const std::runtime_error& error) {
    const bool is_ours = interface_with(invitation.address).has_value();
    throw loaded.origins.blame(cluster.port && is_ours ? "cluster.port" : "cluster.address",
                               fmt::format("on {}, {}", this_host(), error.what()));
  }
  return invitation;
}

Keepers::Keepers(Means means, const core::Setup& setup, Invitation invitation,
                 const std::optional<Allocation>& allocation)
    : means_(std::move(means)),
      run_dir_(setup.job.run_dir),
      invitation_(std::move(invitation)),
      seats_(setup.placement.devices, setup.job.cluster.lease) {
  list_devices(setup, invitation_);
  for (const std::vector<int>* devices : {&invitation_.launched, &invitation_.open}) {
    for (const int device : *devices) {
      means_.hub.expect({PeerRole::keeper, device});
    }
  }
  // A killed run leaves its file stores, which would spoil this one's meetings.
  fs::remove_all(cluster_folder(run_dir_));
  fs::create_directory(cluster_folder(run_dir_));
  fs::permissions(cluster_folder(run_dir_), fs::perms::owner_all);
  write_invitation(invitation_file(run_dir_), invitation_);
  start_keepers(setup, allocation);
  deadline_.set(Clock::now() + setup.job.cluster.lease,
                [this, allocation] { require_first_hellos(allocation); });
}

Keepers::~Keepers() {
  std::error_code ignored;
  fs::remove_all(cluster_folder(run_dir_), ignored);
}

void Keepers::start_keepers(const core::Setup& setup, const std::optional<Allocation>& allocation) {
  std::vector<std::string> keeper{process::sibling_program("baton-worker"), "--join", run_dir_};
  if (setup.hardware.on_gpus && setup.hardware.devices_per_gpu > 1) {
    keeper.emplace_back("--shares-gpu");
  }
  if (allocation) {
    // Another node may remember for a while that there was no such file.
    keeper.insert(keeper.end(), {"--slurm-task", "--wait", fmt::to_string(invitation_.lease_s / 2)});
    const std::size_t nodes = allocation->nodes.size();
    ++running_;
    means_.children.spawn(
        {.arguments = srun(nodes, invitation_.launched.size() / nodes, keeper), .orphan_signal = SIGTERM},
        [this](const process::Exit& exit) {
          --running_;
          if (!closed_) {
            throw std::runtime_error(fmt::format("the srun of the job's workers {}", exit.how));
          }
        });
    return;
  }
  for (const int device : invitation_.launched) {
    process::Command command{.arguments = keeper, .orphan_signal = SIGTERM};
    command.arguments.insert(command.arguments.end(), {"--index", std::to_string(device)});
    ++running_;
    means_.children.spawn(command, [this](const process::Exit& /*exit*/) { --running_; });
  }
}

void Keepers::require_first_hellos(const std::optional<Allocation>& allocation) const {
  const std::vector<int>& launched = invitation_.launched;
  const auto late =
      std::ranges::find_if(launched, [this](int device) { return !seats_.was_ever_taken(device); });
  if (late != launched.end()) {
    const std::size_t task = late - launched.begin();
    throw std::runtime_error(fmt::format(
        "waited {}s (cluster.lease) for {} to join as device {}. It must be able to read {} and to reach {}",
        invitation_.lease_s,
        allocation ? "node " + allocation->nodes[task * allocation->nodes.size() / launched.size()].name
                   : this_host(),
        *late, run_dir_.string(), invitation_.endpoint().text));
  }
}

void Keepers::launch(int device) {
  seats_.launch(device);
  carry_out();
}

void Keepers::dismiss(int device) {
  seats_.dismiss(device);
  carry_out();
}

void Keepers::strike(int device, Blow blow) {
  seats_.strike(device, blow);
  carry_out();
}

void Keepers::receive(int device, const Envelope& envelope) {
  seats_.receive(Clock::now(), device, envelope);
  tell_events();
}

void Keepers::close() {
  closed_ = true;
  seats_.close();
  carry_out();
  bool is_late = false;
  deadline_.set(Clock::now() + kGraceForKeepers, [&] { is_late = true; });
  means_.loop.run_until([&] { return is_late || (seats_.is_empty() && running_ == 0); });
  deadline_.set(std::nullopt, {});
}

void Keepers::tell_events() {
  carry_out();
  while (auto event = seats_.take_event()) {
    means_.tell(std::move(*event));
  }
}

void Keepers::carry_out() {
  for (const Seats::Effect& effect : seats_.take_effects()) {
    if (const auto* send = std::get_if<core::Send>(&effect)) {
      means_.hub.send(send->peer, send->envelope);
    } else {
      const Peer keeper{PeerRole::keeper, std::get<Seats::Vacate>(effect).device};
      means_.hub.dismiss(keeper);
      means_.hub.expect(keeper);
    }
  }
  alarm_.set(seats_.next_tick(), [this] {
    seats_.tick(Clock::now());
    tell_events();
  });
}

}  // namespace baton::cluster
