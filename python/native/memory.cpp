#include <malloc.h>
#include <nanobind/ndarray.h>
#include <nanobind/stl/string.h>

#include "memory/region.hpp"
#include "python/native/bindings.hpp"

namespace baton::python {
namespace nb = nanobind;
namespace {

struct ImportedRegion {
  ImportedRegion(const std::string& device, std::size_t size)
      : ordinal(memory::cuda_ordinal(device)), region(memory::reserve_region(device, size)) {}

  nb::ndarray<nb::pytorch, std::uint8_t> tensor() const {
    const int device_type = ordinal ? nb::device::cuda::value : nb::device::cpu::value;
    return {region->data(), {region->size()},   {}, {}, nb::dtype<std::uint8_t>(),
            device_type,    ordinal.value_or(0)};
  }

  std::optional<int> ordinal;
  std::unique_ptr<memory::Region> region;
};

}  // namespace

void bind_memory(nb::module_& module) {
  nb::class_<ImportedRegion>(module, "Region")
      .def(nb::init<const std::string&, std::size_t>())
      .def("import_and_close",
           [](ImportedRegion& self, int fd) { self.region->import_from(memory::Descriptor(fd)); })
      .def("release", [](ImportedRegion& self) { self.region->release(); })
      .def("tensor", &ImportedRegion::tensor, nb::rv_policy::reference_internal);
  module.def("trim_heap", [] { ::malloc_trim(0); });
}

}  // namespace baton::python
