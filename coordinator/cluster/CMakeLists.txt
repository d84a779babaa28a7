baton_library(cluster keepers.cpp local.cpp machine.cpp seats.cpp slurm.cpp)
target_link_libraries(baton_cluster PUBLIC baton_core baton_memory baton_process baton_run spdlog::spdlog)
