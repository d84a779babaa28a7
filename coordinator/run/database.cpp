#include "coordinator/run/database.hpp"

#include <sqlite3.h>

#include <boost/crc.hpp>
#include <memory>

#include "coordinator/run/files.hpp"
#include "coordinator/run/layout.hpp"

namespace baton::coordinator {
namespace {

namespace fs = std::filesystem;

using Statement = std::unique_ptr<sqlite3_stmt, int (*)(sqlite3_stmt*)>;

/// SQLite notices damage to its own structures, but not to the values in them.
sqlite3_int64 checksum(std::string_view text) {
  boost::crc_32_type crc;
  crc.process_bytes(text.data(), text.size());
  return crc.checksum();
}

std::string text_in(const Statement& row, int column) {
  const auto* const bytes = static_cast<const char*>(sqlite3_column_blob(row.get(), column));
  return {bytes, bytes + sqlite3_column_bytes(row.get(), column)};
}

/// Cluster file systems may lack both the shared memory of a write-ahead log and locks. So this keeps
/// SQLite's default rollback journal, and takes no locks of its own.
class Connection {
 public:
  Connection(fs::path file, int flags) : file_(std::move(file)) {
    sqlite3* handle = nullptr;
    const int code = sqlite3_open_v2(file_.c_str(), &handle, SQLITE_OPEN_READWRITE | flags, "unix-none");
    handle_.reset(handle);
    check(code);
    execute("PRAGMA synchronous = EXTRA");
  }

  void execute(const char* sql) { check(sqlite3_exec(handle_.get(), sql, nullptr, nullptr, nullptr)); }

  Statement prepare(const char* sql) {
    sqlite3_stmt* statement = nullptr;
    check(sqlite3_prepare_v2(handle_.get(), sql, -1, &statement, nullptr));
    return {statement, sqlite3_finalize};
  }

  /// Whether the statement has given a row.
  bool step(const Statement& statement) {
    const int code = sqlite3_step(statement.get());
    check(code);
    return code == SQLITE_ROW;
  }

 private:
  void check(int code) const {
    if (code == SQLITE_OK || code == SQLITE_ROW || code == SQLITE_DONE) {
      return;
    }
    // Such as an exceeded quota. sqlite3_system_errno has none after a failed commit.
    const int system_cause = errno;
    const char* const cause = sqlite3_errmsg(handle_.get());
    if (code == SQLITE_CORRUPT || code == SQLITE_NOTADB || code == SQLITE_ERROR) {
      throw BadFolder("{} is damaged ({})", file_.string(), cause);
    }
    const std::string message = fmt::format("cannot use {} ({})", file_.string(), cause);
    if (code == SQLITE_IOERR || code == SQLITE_CANTOPEN || code == SQLITE_FULL) {
      throw std::system_error(code == SQLITE_FULL ? ENOSPC : system_cause, std::generic_category(), message);
    }
    throw BadFolder("{}", message);
  }

  fs::path file_;
  std::unique_ptr<sqlite3, int (*)(sqlite3*)> handle_{nullptr, sqlite3_close};
};

void commit(Connection connection, const Entries& entries) {
  connection.execute(
      "BEGIN; CREATE TABLE IF NOT EXISTS entries (name TEXT PRIMARY KEY, json TEXT NOT NULL, crc32 INTEGER "
      "NOT NULL)");
  for (const auto& [name, text] : entries) {
    const Statement insert = connection.prepare("REPLACE INTO entries VALUES (?, ?, ?)");
    sqlite3_bind_text(insert.get(), 1, name.c_str(), -1, SQLITE_STATIC);
    sqlite3_bind_text(insert.get(), 2, text.c_str(), -1, SQLITE_STATIC);
    sqlite3_bind_int64(insert.get(), 3, checksum(text));
    connection.step(insert);
  }
  connection.execute("COMMIT");
}

fs::path rollback_journal_of(const fs::path& file) { return file.string() + "-journal"; }

}  // namespace

Entries read_entries(const fs::path& file) {
  if (fs::file_size(file) == 0) {
    throw BadFolder("{} is damaged (it is empty)", file.string());
  }
  Connection connection(file, 0);
  if (const Statement check = connection.prepare("PRAGMA integrity_check");
      !connection.step(check) || text_in(check, 0) != "ok") {
    throw BadFolder("{} is damaged (it fails SQLite's integrity check)", file.string());
  }
  Entries entries;
  for (const Statement row = connection.prepare("SELECT name, json, crc32 FROM entries");
       connection.step(row);) {
    const std::string& text = entries[text_in(row, 0)] = text_in(row, 1);
    if (checksum(text) != sqlite3_column_int64(row.get(), 2)) {
      throw BadFolder("{} is damaged (an entry does not match its checksum)", file.string());
    }
  }
  return entries;
}

void write_entries(const fs::path& file, const Entries& entries) {
  if (fs::exists(file)) {
    commit(Connection(file, 0), entries);
    return;
  }
  const fs::path draft = draft_of(file);
  for (const fs::path& leftover : {rollback_journal_of(file), rollback_journal_of(draft), draft}) {
    fs::remove(leftover);
  }
  commit(Connection(draft, SQLITE_OPEN_CREATE), entries);
  fs::rename(draft, file);
  sync_path(file.parent_path());
}

}  // namespace baton::coordinator
