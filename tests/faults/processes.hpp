#pragma once

#include <sys/types.h>

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

namespace baton::faults {

using Words = std::vector<std::string>;

/// Empty if the file cannot be read.
std::string read_file(const std::filesystem::path& file);
/// No reader sees a part of it.
void write_file(const std::filesystem::path& file, const std::string& text);

struct Outcome {
  /// The exit status, or minus the signal that ended it.
  int status;
  /// Standard output and standard error together.
  std::string output;

  std::string last_line() const;
};

/// A program that dies with this object, or with the test.
class Child {
 public:
  Child(const Words& command, std::filesystem::path output);
  Child(const Child&) = delete;
  Child& operator=(const Child&) = delete;
  ~Child();

  void signal(int number);
  bool has_ended();
  /// The status is only meant once it has ended.
  Outcome outcome() const;

 private:
  std::filesystem::path output_;
  pid_t pid_;
  std::optional<int> status_;
};

struct Process {
  pid_t pid;
  /// Its arguments, each followed by a space.
  std::string command;
};

/// Those whose environment holds `entry`, as "NAME=value". A child inherits it, wherever it goes.
std::vector<Process> processes_with(const std::string& entry);

/// The files, named or not, that the process has mapped for shared writing.
Words shared_memory_of(pid_t pid);

}  // namespace baton::faults
