#include <malloc.h>
#include <nanobind/ndarray.h>
#include <nanobind/stl/string.h>

#include <utility>

#include "memory/handover.hpp"
#include "memory/region.hpp"
#include "python/native/bindings.hpp"

namespace baton::python {
namespace nb = nanobind;
namespace {

/// One of the worker's buffers, at an address that survives `unmap` and `map`.
class WorkerMemory {
 public:
  WorkerMemory(std::string socket_path, std::string name, std::string device)
      : socket_path_(std::move(socket_path)), name_(std::move(name)), device_(std::move(device)) {}

  nb::ndarray<nb::pytorch, std::uint8_t> map() {
    {
      const nb::gil_scoped_release unlocked;
      import_memory(name_);
    }
    const auto ordinal = memory::cuda_ordinal(device_);
    const int device_type = ordinal ? nb::device::cuda::value : nb::device::cpu::value;
    return {region_->data(), {region_->size()},  {}, {}, nb::dtype<std::uint8_t>(),
            device_type,     ordinal.value_or(0)};
  }

  void unmap() {
    if (region_) {
      region_->release();
    }
  }

  /// After `map`. Puts the buffer itself at the addresses, or with 1 its shadow.
  void select(int half) {
    if (std::exchange(half_, half) != half) {
      region_->exchange();
      if (!std::exchange(has_shadow_, true)) {
        import_memory("shadow");
      }
    }
  }

 private:
  void import_memory(const std::string& name) {
    const memory::SharedMemory shared = memory::request_memory(socket_path_, name);
    if (!region_) {
      region_ = memory::reserve_region(device_, shared.size);
    }
    region_->import_from(shared.descriptor);
  }

  std::string socket_path_;
  std::string name_;
  std::string device_;
  std::unique_ptr<memory::Region> region_;
  int half_ = 0;
  bool has_shadow_ = false;
};

}  // namespace

void bind_memory(nb::module_& module) {
  nb::class_<WorkerMemory>(module, "WorkerMemory")
      .def(nb::init<std::string, std::string, std::string>())
      .def("map", &WorkerMemory::map, nb::rv_policy::reference_internal)
      .def("select", &WorkerMemory::select)
      .def("unmap", &WorkerMemory::unmap);
  module.def("keep_freed_memory", [] {
    ::mallopt(M_MMAP_MAX, 0);
    ::mallopt(M_TRIM_THRESHOLD, -1);
  });
  module.def("trim_heap", [] { ::malloc_trim(0); });
}

}  // namespace baton::python
