cmake_minimum_required(VERSION 3.13)
project(consumer CXX)
set(CMAKE_CXX_STANDARD 11)
set(CMAKE_CXX_EXTENSIONS OFF)

find_package(tapeline 0.1 REQUIRED)

add_executable(with_shared main.cpp)
target_link_libraries(with_shared PRIVATE tapeline::tapeline)

add_executable(with_static main.cpp)
target_link_libraries(with_static PRIVATE tapeline::static)
