add_executable(baton-example-client client.cpp)
target_compile_options(baton-example-client PRIVATE -Wall -Wextra)
target_link_libraries(baton-example-client PRIVATE Boost::json cppzmq)
