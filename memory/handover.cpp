#include "memory/handover.hpp"

#include <fmt/core.h>
#include <sys/socket.h>
#include <sys/un.h>

#include <array>
#include <cstring>

namespace baton::memory {
namespace {

/// A size, with room for one descriptor beside it.
struct Parcel {
  Parcel() = default;
  Parcel(const Parcel&) = delete;
  Parcel& operator=(const Parcel&) = delete;

  std::uint64_t size = 0;
  iovec payload{&size, sizeof size};
  alignas(cmsghdr) std::array<char, CMSG_SPACE(sizeof(int))> control{};
  msghdr message{
      .msg_iov = &payload, .msg_iovlen = 1, .msg_control = control.data(), .msg_controllen = control.size()};
};

}  // namespace

void hand_over(int socket, const SharedMemory& memory) {
  const int fd = memory.descriptor.get();
  Parcel parcel;
  parcel.size = memory.size;
  cmsghdr* rights = CMSG_FIRSTHDR(&parcel.message);
  rights->cmsg_level = SOL_SOCKET;
  rights->cmsg_type = SCM_RIGHTS;
  rights->cmsg_len = CMSG_LEN(sizeof fd);
  std::memcpy(CMSG_DATA(rights), &fd, sizeof fd);
  ::sendmsg(socket, &parcel.message, MSG_NOSIGNAL | MSG_DONTWAIT);
}

SharedMemory request_memory(const std::string& path, const std::string& name,
                            std::chrono::nanoseconds patience) {
  const timeval limit{.tv_sec = std::chrono::ceil<std::chrono::seconds>(patience).count()};
  const Descriptor socket(::socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0));
  sockaddr_un address{.sun_family = AF_UNIX};
  path.copy(address.sun_path, sizeof address.sun_path - 1);
  const std::string line = name + '\n';
  Parcel parcel;
  if (::setsockopt(socket.get(), SOL_SOCKET, SO_RCVTIMEO, &limit, sizeof limit) != 0 ||
      ::connect(socket.get(), reinterpret_cast<const sockaddr*>(&address), sizeof address) != 0 ||
      ::send(socket.get(), line.data(), line.size(), MSG_NOSIGNAL) < 0 ||
      TEMP_FAILURE_RETRY(::recvmsg(socket.get(), &parcel.message, MSG_CMSG_CLOEXEC)) < 0) {
    throw_errno(fmt::format("cannot get the {} from the worker at {}", name, path));
  }
  const cmsghdr* rights = CMSG_FIRSTHDR(&parcel.message);
  if (rights == nullptr) {
    throw std::runtime_error(fmt::format("the worker has no {} to share", name));
  }
  int fd = -1;
  std::memcpy(&fd, CMSG_DATA(rights), sizeof fd);
  return {Descriptor(fd), parcel.size};
}

}  // namespace baton::memory
