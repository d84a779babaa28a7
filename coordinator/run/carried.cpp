#include "coordinator/run/carried.hpp"

#include <fcntl.h>

#include <boost/crc.hpp>
#include <cstring>

#include "coordinator/run/files.hpp"
#include "coordinator/run/layout.hpp"
#include "protocol/envelope.hpp"

namespace baton::coordinator {
namespace {

void append_count(std::string& bytes, std::uint64_t count) {
  bytes.append(reinterpret_cast<const char*>(&count), sizeof count);
}

/// The number of frames, and then each after its size.
std::string framed(const protocol::CarriedGroup& group) {
  const protocol::Frames frames =
      protocol::encode("checkpoint", protocol::Envelope::notice(protocol::CarriedGroups{{group}}));
  if (frames.front().size() > protocol::kMaxHeaderBytes) {
    throw std::runtime_error(
        fmt::format("the group at position {} cannot be saved: its samples' notes are over {} bytes",
                    group.position, protocol::kMaxHeaderBytes));
  }
  std::string bytes;
  append_count(bytes, frames.size());
  for (const std::string& frame : frames) {
    append_count(bytes, frame.size());
    bytes += frame;
  }
  return bytes;
}

std::string_view take_bytes(std::string_view& unread, std::uint64_t count) {
  if (count > unread.size()) {
    throw std::invalid_argument("it ends within a group");
  }
  const std::string_view taken = unread.substr(0, count);
  unread.remove_prefix(count);
  return taken;
}

std::uint64_t take_count(std::string_view& unread) {
  std::uint64_t count = 0;
  std::memcpy(&count, take_bytes(unread, sizeof count).data(), sizeof count);
  return count;
}

protocol::CarriedGroup take_group(std::string_view& unread) {
  protocol::Frames frames;
  for (std::uint64_t left = take_count(unread); left > 0; --left) {
    const std::uint64_t size = take_count(unread);
    frames.emplace_back(take_bytes(unread, size));
  }
  auto decoded = protocol::decode(frames);
  if (const auto* malformed = std::get_if<protocol::Malformed>(&decoded)) {
    throw std::invalid_argument(malformed->reason);
  }
  auto* message = std::get_if<protocol::CarriedGroups>(&std::get<protocol::Decoded>(decoded).envelope.body);
  if (message == nullptr || message->groups.size() != 1) {
    throw std::invalid_argument("a message is not one group");
  }
  return std::move(message->groups.front());
}

}  // namespace

Seal write_carried(const std::filesystem::path& file, std::span<const protocol::CarriedGroup> groups) {
  const File opened(file, O_WRONLY | O_CREAT | O_EXCL);
  boost::crc_32_type crc;
  for (const protocol::CarriedGroup& group : groups) {
    const std::string bytes = framed(group);
    crc.process_bytes(bytes.data(), bytes.size());
    opened.write(bytes);
  }
  opened.sync();
  return {opened.size(), crc.checksum()};
}

std::vector<protocol::CarriedGroup> read_carried(const std::filesystem::path& file, const Seal& seal) {
  const std::optional<std::string> bytes = read_text(file);
  if (!bytes) {
    throw BadFolder("{} is missing", file.string());
  }
  if (bytes->size() != seal.bytes) {
    throw BadFolder("{} has {} bytes, not {}", file.string(), bytes->size(), seal.bytes);
  }
  boost::crc_32_type crc;
  crc.process_bytes(bytes->data(), bytes->size());
  if (crc.checksum() != seal.crc32) {
    throw BadFolder("{} does not match its checksum", file.string());
  }
  std::vector<protocol::CarriedGroup> groups;
  try {
    for (std::string_view unread = *bytes; !unread.empty();) {
      groups.push_back(take_group(unread));
    }
  } catch (const std::invalid_argument& problem) {
    throw BadFolder("{} cannot be read ({})", file.string(), problem.what());
  }
  return groups;
}

void drop_tokens(protocol::CarriedGroup& group) {
  group.begun.reset();
  for (protocol::Sample& sample : group.samples) {
    sample = {sample.id, sample.row, sample.seed, std::move(sample.prompt),
              {},        {},         {},          protocol::Finish::unfinished};
  }
  for (std::string& note : group.notes) {
    note.clear();
  }
}

}  // namespace baton::coordinator
