include(CMakeFindDependencyMacro)
find_dependency(Boost 1.81 COMPONENTS json)
find_dependency(cppzmq)
include(${CMAKE_CURRENT_LIST_DIR}/batonTargets.cmake)
