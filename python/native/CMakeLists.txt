if(NOT nanobind_ROOT)
  execute_process(COMMAND ${Python_EXECUTABLE} -m nanobind --cmake_dir
    OUTPUT_VARIABLE nanobind_ROOT OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)
endif()
find_package(nanobind CONFIG REQUIRED)

set(BATON_NATIVE_DIR ${PROJECT_SOURCE_DIR}/python/baton CACHE PATH "Where the extension module is written")
nanobind_add_module(_native NB_SUPPRESS_WARNINGS kernels.cpp memory.cpp module.cpp probe.cpp)
target_link_libraries(_native PRIVATE baton_kernels baton_memory baton_weights)
# PyTorch brings a CUDA runtime of its own, so ours must stay out of the process's symbol table.
target_link_options(_native PRIVATE -Wl,--exclude-libs,ALL)
set_target_properties(_native PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${BATON_NATIVE_DIR})
