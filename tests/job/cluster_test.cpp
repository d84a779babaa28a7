#include <gmock/gmock.h>

#include "tests/job/job_folder.hpp"

namespace baton::job {
namespace {

using namespace std::chrono_literals;
using testing::HasSubstr;
using testing::Not;
using Clusters = JobFolder;

TEST_F(Clusters, EveryKeyReachesItsField) {
  const LoadedJob loaded =
      load(kMinimal, {"cluster={launcher: external, device: cpu, devices: 4, placement: separate, "
                      "spare_devices: 3, address: head, port: 7000, lease: 9s, transport: stream}"});
  const Cluster& cluster = loaded.job.cluster;
  EXPECT_EQ(cluster.launcher, Launcher::external);
  EXPECT_EQ(cluster.devices, 7);
  EXPECT_EQ(cluster.trainer_devices, 2);
  EXPECT_EQ(cluster.spare_devices, 3);
  EXPECT_EQ(cluster.address, "head");
  EXPECT_EQ(cluster.port, 7000);
  EXPECT_EQ(cluster.lease, 9s);
  EXPECT_EQ(cluster.transport, Transport::stream);
  EXPECT_EQ(load(loaded.yaml).yaml, loaded.yaml);
}

TEST_F(Clusters, AJobOnOneMachineShowsNoKeyThatItWouldRefuse) {
  const LoadedJob loaded = load(kMinimal);
  EXPECT_FALSE(loaded.job.cluster.is_networked());
  EXPECT_THAT(loaded.yaml, Not(HasSubstr("lease")));
}

TEST_F(Clusters, TheDefaultIsAllThatSlurmGave) {
  write("jobs/job.yaml", kMinimal);
  const auto devices = [](Overrides overrides, Allotment given) {
    overrides.emplace_back("cluster.launcher=slurm");
    return load_job("jobs/job.yaml", overrides, Purpose::run, [=] { return given; }).job.cluster.devices;
  };
  EXPECT_EQ(devices({}, {.nodes = 3, .gpus_per_node = 8}), 24);
  EXPECT_EQ(devices({}, {.nodes = 3, .gpus_per_node = 0}), 3);
  EXPECT_EQ(devices({"cluster.device=cpu"}, {.nodes = 3, .gpus_per_node = 8}), 3);
  EXPECT_EQ(devices({"cluster.devices=6"}, {.nodes = 3, .gpus_per_node = 8}), 6);
}

TEST_F(Clusters, AKeyThatCannotBeHonouredIsRefused) {
  const std::string local = "has no effect while cluster.launcher (by default) is local";
  expect_lines_refused({
      {"cluster: {port: 7000}", "5: cluster.port: " + local},
      {"cluster: {address: head}", "5: cluster.address: " + local},
      {"cluster: {lease: 9s}", "5: cluster.lease: " + local},
      {"cluster: {transport: stream}", "5: cluster.transport: " + local},
      {"cluster: {spare_devices: 1}", "5: cluster.spare_devices: is for engines alone"},
      {"cluster: {devices: 2, placement: separate, spare_devices: 1}\nupdate: {on_failure: halt}",
       "5: cluster.spare_devices: lets engines come and go"},
      {"cluster: {devices: 4, placement: separate, spare_devices: 3}\nengine: {parallel: {tp: 2}}",
       "5: cluster.spare_devices: must make whole engines"},
      {"cluster: {launcher: external, device: auto}", "5: cluster.device: cannot be auto"},
      {"cluster: {launcher: slurm}\nengine: {kind: vllm, url: 'http://127.0.0.1:1'}",
       "6: engine.url: names a server on this machine"},
  });
  EXPECT_THAT(refusal(kMinimal, {"cluster={launcher: external, device: cuda}"}),
              HasSubstr("cluster.memory: missing, and the GPUs are not seen"));
}

}  // namespace
}  // namespace baton::job
