#include "python/native/bindings.hpp"

NB_MODULE(_native, module) {
  baton::python::bind_kernels(module);
  baton::python::bind_memory(module);
}
