add_executable(baton-bench-scale bare.cpp crowd.cpp main.cpp)
target_link_libraries(baton-bench-scale PRIVATE baton_worker cppzmq CLI11::CLI11)
