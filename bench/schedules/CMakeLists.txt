add_executable(baton-bench-schedules cluster.cpp engine.cpp main.cpp)
target_link_libraries(baton-bench-schedules PRIVATE baton_core CLI11::CLI11)
