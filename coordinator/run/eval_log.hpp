#pragma once

#include "coordinator/core/records.hpp"
#include "coordinator/run/log.hpp"

namespace baton::coordinator {

/// Whether the file is absent, or begins as Baton would have begun it. Held-out data often has the same name.
bool may_be_eval_log(const std::filesystem::path& path);

/// eval.jsonl, which has one row for each set and version that counts, in the order of the versions.
class EvalLog {
 public:
  explicit EvalLog(std::filesystem::path path) : path_(std::move(path)), log_(path_) {}

  /// An evaluation that comes again takes the place of the earlier one.
  void append(const core::EvalRecord& record);
  void drop_from(protocol::Version first);
  void sync() const { log_.sync(); }

 private:
  std::filesystem::path path_;
  Log log_;
};

}  // namespace baton::coordinator
