add_subdirectory(job)
add_subdirectory(core)
add_subdirectory(run)
add_subdirectory(cluster)
add_subdirectory(service)

baton_library(coordinator
  commands.cpp plan_json.cpp plan_text.cpp progress.cpp recorder.cpp serve.cpp shell.cpp starter.cpp status.cpp
  table.cpp watcher.cpp)
include(${PROJECT_SOURCE_DIR}/cmake/starter.cmake)
baton_embed_starter(${CMAKE_CURRENT_BINARY_DIR}/starter_files.inc)
set_source_files_properties(starter.cpp PROPERTIES INCLUDE_DIRECTORIES ${CMAKE_CURRENT_BINARY_DIR})
target_link_libraries(baton_coordinator
  PUBLIC baton_cluster baton_core baton_process baton_run baton_service spdlog::spdlog PRIVATE Boost::json)

add_executable(baton main.cpp)
target_compile_definitions(baton PRIVATE BATON_VERSION="${PROJECT_VERSION}")
target_link_libraries(baton PRIVATE baton_coordinator CLI11::CLI11)
