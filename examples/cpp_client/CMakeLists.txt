cmake_minimum_required(VERSION 3.25)
project(baton_example_client LANGUAGES CXX)

if(PROJECT_IS_TOP_LEVEL)
  find_package(baton 0.1 REQUIRED)
endif()

add_executable(baton-example-client client.cpp)
target_compile_options(baton-example-client PRIVATE -Wall -Wextra)
target_link_libraries(baton-example-client PRIVATE baton::client)
