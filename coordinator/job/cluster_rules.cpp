#include "coordinator/job/cluster_rules.hpp"

#include "coordinator/job/node.hpp"
#include "coordinator/job/schema.hpp"

namespace baton::job {
namespace {

class ClusterRules : Review {
 public:
  explicit ClusterRules(const Review& review) : Review(review) {}

  void check(Purpose purpose) {
    check_devices();
    check_spare_devices();
    if (!is_networked()) {
      refuse_network_keys();
    } else if (purpose == Purpose::serve) {
      refuse(is("cluster.launcher", "local") ? kSpare : "cluster.launcher",
             "a service runs on one machine. Remove this, or use `baton run`");
    } else {
      check_network();
    }
  }

 private:
  static constexpr const char* kSpare = "cluster.spare_devices";

  bool is_networked() const {
    return is("cluster.launcher", "slurm") || is("cluster.launcher", "external") || integer(kSpare) > 0;
  }

  void check_devices() {
    const std::string trainers = "cluster.trainer_devices";
    const auto devices = integer("cluster.devices");
    if (is("cluster.placement", "separate") && devices == 1) {
      refuse("cluster.placement",
             "separate needs at least 2 devices, but {} is 1. Raise that, or use colocated",
             cite("cluster.devices"));
    } else if (is_set(trainers) && is("cluster.placement", "colocated")) {
      refuse(trainers, "has no effect while {} is colocated. Use separate, or remove this",
             cite("cluster.placement"));
    } else if (is_set(trainers) && devices && integer(trainers) >= devices) {
      refuse(trainers, "leaves no device for an engine, as {} is {}. Give fewer", cite("cluster.devices"),
             *devices);
    }
    if (integer("cluster.devices_per_gpu") > 1 && is("cluster.device", "cpu")) {
      refuse("cluster.devices_per_gpu", "has no effect while {} is cpu. Remove one of the two",
             cite("cluster.device"));
    }
  }

  void check_spare_devices() {
    const std::int64_t spare = integer(kSpare).value_or(0);
    const std::int64_t ranks = integer("engine.parallel.ranks").value_or(1);
    if (spare > 0 && is("cluster.placement", "colocated")) {
      refuse(kSpare,
             "is for engines alone, but {} is colocated, and the trainer's ranks are fixed. Use separate",
             cite("cluster.placement"));
    } else if (spare % ranks != 0) {
      refuse(kSpare, "must make whole engines, and {} is {}. Give a multiple of that",
             cite("engine.parallel.ranks"), ranks);
    } else if (spare + integer("cluster.devices").value_or(0) > kMaxDevices) {
      refuse(kSpare, "makes more than {} devices with {}. Give fewer", kMaxDevices, cite("cluster.devices"));
    } else if (spare > 0 && is("update.on_failure", "halt")) {
      refuse(kSpare, "lets engines come and go, which ends the job while {} is halt. Use retry",
             cite("update.on_failure"));
    }
  }

  void refuse_network_keys() {
    for (const std::string_view name : kNetworkKeys) {
      if (const std::string key = join_key("cluster", name); is_set(key)) {
        refuse(key, "has no effect while {} is local and there are no spare devices. Remove this",
               cite("cluster.launcher"));
      }
    }
  }

  void check_network() {
    const bool external = is("cluster.launcher", "external");
    if (external && is("cluster.device", "auto")) {
      refuse("cluster.device",
             "cannot be auto while {} is external, as the devices are not seen. Give cpu or cuda",
             cite("cluster.launcher"));
    }
    if (external && is("cluster.device", "cuda") && is("cluster.memory", nullptr)) {
      refuse("cluster.memory",
             "missing, and the GPUs are not seen while {} is external. Give each one's budget",
             cite("cluster.launcher"));
    }
    if (external && integer("cluster.devices_per_gpu") > 1) {
      refuse("cluster.devices_per_gpu",
             "has no effect while {} is external, where CUDA_VISIBLE_DEVICES gives each worker its GPU",
             cite("cluster.launcher"));
    }
    if (is_set("engine.url")) {
      refuse("engine.url",
             "names a server on this machine, and the job's workers may be on others. Remove this");
    }
  }
};

}  // namespace

void check_cluster_keys(const Review& review, Purpose purpose) { ClusterRules(review).check(purpose); }

}  // namespace baton::job
