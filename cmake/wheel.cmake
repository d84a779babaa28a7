# What a wheel holds beside the Python files: the programs, the extension module, and the libraries of both.
# RPATH, unlike RUNPATH, also serves the libraries that those libraries need.
foreach(target baton baton-worker _native)
  target_link_options(${target} PRIVATE -Wl,--disable-new-dtags)
endforeach()
set_target_properties(baton baton-worker PROPERTIES INSTALL_RPATH "$ORIGIN/../_lib;$ORIGIN/../../nvidia/nccl/lib")
set_target_properties(_native PROPERTIES INSTALL_RPATH "$ORIGIN/_lib")
install(TARGETS baton baton-worker DESTINATION baton/_bin)
install(TARGETS _native DESTINATION baton)

install(CODE [[
  # The C and C++ runtimes must be those of the machine's own loader and PyTorch.
  file(GET_RUNTIME_DEPENDENCIES
    EXECUTABLES $<TARGET_FILE:baton> $<TARGET_FILE:baton-worker> MODULES $<TARGET_FILE:_native>
    PRE_EXCLUDE_REGEXES "^ld-linux" "^lib(c|m|dl|rt|pthread|resolv|util|stdc\\+\\+|gcc_s)\\.so"
    RESOLVED_DEPENDENCIES_VAR libraries)
  file(MAKE_DIRECTORY ${CMAKE_INSTALL_PREFIX}/baton/_lib)
  foreach(library IN LISTS libraries)
    # A wheel holds no links, so each file takes the name by which it is asked for.
    cmake_path(GET library FILENAME name)
    file(COPY_FILE ${library} ${CMAKE_INSTALL_PREFIX}/baton/_lib/${name})
  endforeach()
]])
