#pragma once

#include <filesystem>
#include <map>
#include <string>

// The journal's SQLite file: named texts, each with a checksum. The caller holds the folder's lock.
namespace baton::coordinator {

using Entries = std::map<std::string, std::string>;

/// Undoes a transaction that a killed run left open. Throws BadFolder if the file is damaged.
Entries read_entries(const std::filesystem::path& file);

/// Commits all the entries or none, and returns once they are on the disk. A new file appears whole.
void write_entries(const std::filesystem::path& file, const Entries& entries);

}  // namespace baton::coordinator
