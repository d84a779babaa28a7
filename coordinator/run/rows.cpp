// Boost.JSON would write a time as 1.7E9, and leave out the spaces that people's searches of the logs expect.

#include "coordinator/run/rows.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <chrono>
#include <cmath>

namespace baton::coordinator {
namespace {

using protocol::json_string;
using protocol::name_of;

template <class... Args>
std::string row(std::string_view event, fmt::format_string<Args...> fields, Args&&... args) {
  return fmt::format(R"({{"t": {:.6f}, "event": "{}", {}}})", seconds_since_1970(), event,
                     fmt::format(fields, std::forward<Args>(args)...));
}

std::string fault_row(std::string_view event, const protocol::Fault& fault) {
  return row(event, R"("at": "{}", "action": "{}", "role": "{}", "worker": {}, "version": {})",
             name_of(fault.at), name_of(fault.action), name_of(fault.victim()), fault.worker, fault.version);
}

/// Each after a comma.
std::string metric_fields(const protocol::Metrics& metrics) {
  std::string text;
  for (const auto& [name, value] : metrics) {
    text += fmt::format(", {}: {}", json_string(name),
                        value && std::isfinite(*value) ? fmt::to_string(*value) : "null");
  }
  return text;
}

std::string eval_fields(const core::EvalRecord& record) {
  return fmt::format(R"("version": {}, "set": {}{})", record.version, json_string(record.set),
                     metric_fields(record.metrics));
}

}  // namespace

std::string event_row(const RunBegun& begun) {
  return row("start", R"("version": {}, "resumed": {})", begun.version, begun.resumed);
}

std::string event_row(const core::PhaseRecord& record) {
  const protocol::PhaseEnded& ended = record.phase;
  return row("phase",
             R"("engine": {}, "worker": {}, "version": {}, "phase": "{}", "status": "{}", "seconds": {:.6f})",
             record.engine, record.worker, ended.version, name_of(ended.phase), name_of(ended.status),
             ended.seconds);
}

std::string event_row(const core::UpdateRecord& record) {
  using protocol::Traffic;
  const protocol::Updated& updated = record.updated;
  const auto counted = [&](std::uint64_t Traffic::* bytes) {
    return updated.traffic ? fmt::to_string(*updated.traffic.*bytes) : "null";
  };
  return row("update",
             R"("engine": {}, "worker": {}, "version": {}, "digest": {}, "read_bytes": {}, )"
             R"("experts_read_bytes": {}, "expert_payload_bytes": {}, "expert_scale_bytes": {}{})",
             record.engine, record.worker, record.version,
             updated.digest ? fmt::format(R"("{:016x}")", *updated.digest) : "null", counted(&Traffic::read),
             counted(&Traffic::experts_read), counted(&Traffic::expert_payload_written),
             counted(&Traffic::expert_scales_written),
             updated.streamed ? fmt::format(R"(, "streamed_bytes": {}, "streamed_full_bytes": {})",
                                            updated.streamed->bytes, updated.streamed->full_bytes)
                              : "");
}

std::string event_row(const core::SwapRecord& record) {
  const auto& [version, seconds, tokens] = record.swapped;
  return row("swap",
             R"("engine": {}, "worker": {}, "version": {}, "seconds": {:.6f}, "recomputed_tokens": {})",
             record.engine, record.worker, version, seconds, tokens);
}

std::string event_row(const core::SamplesRecord& record) {
  return row("samples", R"("engine": {}, "step": {}, "prompts": [{}], "versions": [{}, {}])", record.engine,
             record.step, fmt::join(record.rows, ", "), record.oldest_version, record.newest_version);
}

std::string event_row(const core::FilteredRecord& record) {
  return row("filtered", R"("step": {}, "position": {}, "row": {})", record.step, record.position,
             record.row);
}

std::string event_row(const core::EvalRecord& record) { return row("eval", "{}", eval_fields(record)); }

std::string event_row(const core::LeaseRecord& record) {
  std::vector<std::string> held;
  for (const core::Holding holding : record.held) {
    held.push_back(json_string(name_of(holding)));
  }
  return row("lease", R"("device": {}, "held": [{}], "bytes": {}, "budget": {})", record.device,
             fmt::join(held, ", "), record.bytes, record.budget);
}

std::string event_row(const core::RecoveryRecord& record) {
  return row("recovery", R"("action": "{}", "role": "{}", "index": {}, "version": {}, "reason": {}{})",
             name_of(record.remedy), name_of(record.peer.role), record.peer.index, record.version,
             json_string(record.reason), record.excused ? R"(, "excused": true)" : "");
}

std::string event_row(const core::DeviceRecord& record) {
  return row("device", R"("device": {}, "change": "{}")", record.device, name_of(record.change));
}

std::string event_row(const core::CatchUpRecord& record) {
  return row("catch_up", R"("engine": {}, "version": {}, "status": {})", record.engine, record.version,
             record.failure ? R"("missed", "reason": )" + json_string(*record.failure) : R"("ok")");
}

std::string event_row(const protocol::Fault& fault) { return fault_row("fault", fault); }

std::string event_row(const core::UnfiredFault& unfired) { return fault_row("unfired_fault", unfired.fault); }

std::string event_row(const core::StepRecord& record) {
  const double now = seconds_since_1970();
  const auto& ago = record.trained_ago_s;
  return row("step", R"("step": {}, "prompts": [{}], "versions": [{}, {}], "positions": [{}]{})", record.step,
             fmt::join(record.rows, ", "), record.oldest_version, record.newest_version,
             fmt::join(record.positions, ", "),
             ago ? fmt::format(R"(, "trained": [{:.6f}, {:.6f}])", now - ago->first, now - ago->second) : "");
}

std::string event_row(const core::Checkpoint& checkpoint) {
  std::vector<std::uint64_t> positions;
  std::ranges::transform(checkpoint.carried, std::back_inserter(positions),
                         &protocol::CarriedGroup::position);
  return row("checkpoint", R"("step": {}, "position": {}, "carried": {}, "carried_positions": [{}])",
             checkpoint.version, checkpoint.position, positions.size(), fmt::join(positions, ", "));
}

std::string event_row(const core::Alarm& alarm) {
  return row("alarm", R"("step": {}, "kind": "{}", "message": {})", alarm.step, alarm.kind,
             json_string(alarm.message));
}

std::string event_row(const core::End& end) {
  if (!end.failure) {
    return row("end", R"("status": "ok")");
  }
  return row("end", R"("status": "failed", "message": {}{})", json_string(*end.failure),
             end.signal ? R"(, "signal": )" + json_string(*end.signal) : "");
}

std::string metrics_row(const core::StepRecord& record) {
  return fmt::format(R"({{"step": {}{}}})", record.step, metric_fields(record.metrics));
}

std::string eval_row(const core::EvalRecord& record) { return '{' + eval_fields(record) + '}'; }

double seconds_since_1970() {
  return std::chrono::duration<double>(std::chrono::system_clock::now().time_since_epoch()).count();
}

}  // namespace baton::coordinator
