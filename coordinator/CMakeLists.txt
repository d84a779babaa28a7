add_subdirectory(job)
add_subdirectory(core)
add_subdirectory(run)
add_subdirectory(cluster)
add_subdirectory(service)

baton_library(coordinator
  commands.cpp plan_json.cpp plan_text.cpp progress.cpp recorder.cpp serve.cpp shell.cpp status.cpp
  table.cpp)
target_link_libraries(baton_coordinator
  PUBLIC baton_cluster baton_core baton_process baton_run baton_service spdlog::spdlog PRIVATE Boost::json)

add_executable(baton main.cpp)
target_compile_definitions(baton PRIVATE BATON_VERSION="${PROJECT_VERSION}")
target_link_libraries(baton PRIVATE baton_coordinator CLI11::CLI11)
install(TARGETS baton)
