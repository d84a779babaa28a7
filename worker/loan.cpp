#include "worker/loan.hpp"

#include <fcntl.h>
#include <fmt/core.h>
#include <spdlog/spdlog.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include <algorithm>

#include "memory/descriptor.hpp"

namespace baton::worker {

using namespace protocol;

std::shared_ptr<const Loan> Loan::of(std::span<const OfferedTensor> tensors) try {
  if (!std::ranges::all_of(tensors, [](const OfferedTensor& tensor) { return tensor.place.has_value(); })) {
    return nullptr;
  }
  const auto loan = std::make_shared<Loan>();
  for (const OfferedTensor& tensor : tensors) {
    const Bytes file = loan->map(*tensor.place);
    loan->tensors_.push_back(file.subspan(std::min(tensor.place->offset, file.size())));
  }
  return loan;
} catch (const std::runtime_error& error) {
  spdlog::warn("the trainer's shared weights go through the staging buffer: {}", error.what());
  return nullptr;
}

Loan::~Loan() {
  for (const auto& [place, bytes] : files_) {
    ::munmap(const_cast<std::byte*>(bytes.data()), bytes.size());
  }
}

Loan::Bytes Loan::map(const SharedPlace& place) {
  if (const auto found = files_.find({place.file, place.inode}); found != files_.end()) {
    return found->second;
  }
  // In another container the path could be anything, such as a pipe that nobody writes to.
  const memory::Descriptor file(::open(place.file.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK | O_NOCTTY));
  struct stat status{};
  if (!file || ::fstat(file.get(), &status) != 0) {
    memory::throw_errno("cannot open " + place.file);
  }
  if (status.st_ino != place.inode) {
    throw std::runtime_error(place.file + " is another file here");
  }
  void* address = ::mmap(nullptr, status.st_size, PROT_READ, MAP_SHARED, file.get(), 0);
  if (address == MAP_FAILED) {
    memory::throw_errno("cannot map " + place.file);
  }
  return files_[{place.file, place.inode}] = Bytes(static_cast<const std::byte*>(address), status.st_size);
}

const std::byte* Loan::address_of(std::size_t tensor, std::uint64_t offset, std::uint64_t bytes) const {
  const Bytes rest = tensors_.at(tensor);
  if (offset > rest.size() || bytes > rest.size() - offset) {
    throw std::out_of_range(
        fmt::format("the trainer's tensor {} does not fit in the memory that it shares", tensor));
  }
  return rest.data() + offset;
}

}  // namespace baton::worker
