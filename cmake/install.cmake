# What `cmake --install` gives: the programs, and the package `baton` for C++ clients.
include(CMakePackageConfigHelpers)
include(GNUInstallDirs)

set(package_folder ${CMAKE_INSTALL_DATADIR}/cmake/baton)
if(BATON_HAS_CUDA)
  set_target_properties(baton-worker PROPERTIES INSTALL_RPATH ${Python_SITELIB}/nvidia/nccl/lib)
endif()
# Libraries outside the system's folders, as in a conda environment, are still found afterwards.
set_target_properties(baton baton-worker PROPERTIES INSTALL_RPATH_USE_LINK_PATH ON)
install(TARGETS baton baton-worker baton_client EXPORT batonTargets FILE_SET HEADERS)
install(EXPORT batonTargets NAMESPACE baton:: DESTINATION ${package_folder})
write_basic_package_version_file(batonConfigVersion.cmake COMPATIBILITY AnyNewerVersion ARCH_INDEPENDENT)
install(FILES cmake/batonConfig.cmake ${PROJECT_BINARY_DIR}/batonConfigVersion.cmake DESTINATION ${package_folder})
