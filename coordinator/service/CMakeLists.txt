baton_library(service commands.cpp engines.cpp generation.cpp requests.cpp rollouts.cpp service.cpp)
target_link_libraries(baton_service PUBLIC baton_core)
