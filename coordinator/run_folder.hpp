#pragma once

#include <cstdio>
#include <filesystem>
#include <memory>
#include <string>

#include "coordinator/core/events.hpp"
#include "coordinator/job/load.hpp"

namespace baton::coordinator {

/// A run's files. Each row is flushed as it is written, and a write that fails throws.
class RunFolder {
 public:
  static constexpr int kFormat = 1;

  /// Throws job::BadInput if the folder holds the results of a run.
  static void require_unused(const job::LoadedJob& loaded);

  /// Creates and locks the folder. Throws job::BadInput if it cannot be used.
  explicit RunFolder(const job::LoadedJob& loaded);

  void write(const core::PhaseRecord& record);
  void write(const core::UpdateRecord& record);
  void write(const protocol::Fault& fault);
  void write(const core::StepRecord& record);
  void write(const core::Alarm& alarm);
  void write(const core::End& end);

 private:
  class File {
   public:
    File(std::filesystem::path path, const char* mode);
    void write(const std::string& text);
    bool try_lock();

   private:
    std::filesystem::path path_;
    std::unique_ptr<std::FILE, int (*)(std::FILE*)> stream_;
  };

  void write_event(std::string_view event, const std::string& fields);

  File events_;
  File metrics_;
};

}  // namespace baton::coordinator
