#pragma once

#include "coordinator/cluster/launcher.hpp"
#include "coordinator/cluster/seats.hpp"
#include "coordinator/cluster/slurm.hpp"
#include "coordinator/core/setup.hpp"
#include "protocol/invitation.hpp"

namespace baton::cluster {

/// Makes the run's keys, and has the hub listen for other hosts. The invitation lists no devices yet.
/// Throws job::BadInput if the address or the port cannot be had.
protocol::Invitation open_door(protocol::Hub& hub, const job::LoadedJob& loaded,
                               const std::optional<Allocation>& allocation);

/// Workers as children of keepers, which this process, Slurm or the user starts. The shell of Seats.
class Keepers final : public Launcher {
 public:
  /// Leaves the invitation in the run folder for as long as it lives.
  Keepers(Means means, const core::Setup& setup, protocol::Invitation invitation,
          const std::optional<Allocation>& allocation);
  ~Keepers() override;

  void launch(int device) override;
  void dismiss(int device) override;
  void strike(int device, protocol::Blow blow) override;
  void receive(int device, const protocol::Envelope& envelope) override;
  void close() override;

 private:
  void start_keepers(const core::Setup& setup, const std::optional<Allocation>& allocation);
  void require_first_hellos(const std::optional<Allocation>& allocation) const;
  void tell_events();
  void carry_out();

  Means means_;
  std::filesystem::path run_dir_;
  protocol::Invitation invitation_;
  Seats seats_;
  process::Alarm alarm_{means_.loop};
  process::Alarm deadline_{means_.loop};
  /// Keepers that are children of this process, or else srun.
  int running_ = 0;
  bool closed_ = false;
};

}  // namespace baton::cluster
