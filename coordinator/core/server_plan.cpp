#include "coordinator/core/server_plan.hpp"

#include <fmt/core.h>

namespace baton::core {
namespace {

std::string choose_transport(const job::LoadedJob& loaded, const Plan& plan) {
  const std::string& wanted = loaded.job.engine.server.value().transport;
  if (wanted == "disk" && plan.model.restores()) {
    throw loaded.origins.blame("engine.transport",
                               "disk has no restore, which compressed-tensors weights need. Use tensor");
  }
  if (wanted != "auto") {
    return wanted;
  }
  return plan.hardware.on_gpus || plan.model.restores() ? "tensor" : "disk";
}

}  // namespace

std::optional<protocol::Server> plan_server(const job::LoadedJob& loaded, const Plan& plan,
                                            const protocol::Prepared& prepared, const Machine& machine) {
  const auto& server = loaded.job.engine.server;
  if (!server) {
    return std::nullopt;
  }
  if (plan.hardware.on_gpus && plan.hardware.devices_per_gpu > 1 && plan.placement.engine_ranks > 1) {
    throw loaded.origins.blame("cluster.devices_per_gpu", "a server's ranks need a GPU each. Remove this");
  }
  // The probe asks for one token after its text.
  const std::uint64_t context = std::max<std::uint64_t>(plan.context, prepared.probe.tokens.size() + 1);
  const std::uint64_t kv_bytes = plan.memory.footprint_on(0).kv_cache;
  if (kv_bytes < context * plan.kv_bytes_per_token) {
    throw loaded.origins.blame("engine.kv_cache",
                               fmt::format("one sequence of {} tokens needs {}. Give more", context,
                                           format_bytes(context * plan.kv_bytes_per_token)));
  }
  return protocol::Server{.kind = server->kind,
                          .python = server->python.value_or(machine.python),
                          .plugins = prepared.plugins.value_or(""),
                          .url = server->url,
                          .options = {server->options},
                          .transport = choose_transport(loaded, plan),
                          .parallel = {loaded.job.engine.parallel},
                          .context = context,
                          .kv_tokens = kv_bytes / std::max<std::uint64_t>(plan.kv_bytes_per_token, 1),
                          .kv_bytes = kv_bytes,
                          .sleeps = plan.memory.offload || loaded.job.is_served()};
}

}  // namespace baton::core
