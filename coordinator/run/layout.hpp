#pragma once

#include <fmt/core.h>

#include <stdexcept>

namespace baton::coordinator {

inline constexpr int kRunFormat = 2;

inline constexpr const char* kFormatFile = "run.json";
inline constexpr const char* kResolvedFile = "resolved.yaml";
inline constexpr const char* kEventsFile = "events.jsonl";
inline constexpr const char* kMetricsFile = "metrics.jsonl";
inline constexpr const char* kEvalFile = "eval.jsonl";
inline constexpr const char* kJournalFile = "journal.sqlite";
inline constexpr const char* kStatusFile = "status.json";
inline constexpr const char* kLockFile = "lock";
inline constexpr const char* kSamplesFolder = "samples";
/// Within that folder.
inline constexpr const char* kRolledBackFolder = "rolled-back";
/// In a checkpoint's folder, beside the trainer's files.
inline constexpr const char* kCarriedFile = "baton-carried-groups";
/// A service's resolved job, which also marks the folder as a service's.
inline constexpr const char* kServedJobFile = "serve-resolved.yaml";
inline constexpr const char* kServedEventsFile = "serve-events.jsonl";
inline constexpr const char* kEndpointFile = "endpoint";

/// What is wrong with a run folder's contents.
class BadFolder : public std::runtime_error {
 public:
  template <class... Args>
  explicit BadFolder(fmt::format_string<Args...> message, Args&&... args)
      : std::runtime_error(fmt::format(message, std::forward<Args>(args)...)) {}
};

}  // namespace baton::coordinator
