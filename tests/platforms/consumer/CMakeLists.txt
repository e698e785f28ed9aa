cmake_minimum_required(VERSION 3.21)
project(consumer CXX)
set(CMAKE_CXX_STANDARD 11)
set(CMAKE_CXX_EXTENSIONS OFF)

find_package(tapeline 0.1 REQUIRED)

add_executable(with_shared main.cpp)
target_link_libraries(with_shared PRIVATE tapeline::tapeline)

add_executable(with_static main.cpp)
target_link_libraries(with_static PRIVATE tapeline::static)

# A program that ships with its own copy of the shared library.
set_target_properties(with_shared PROPERTIES INSTALL_RPATH "$ORIGIN/../lib")
install(TARGETS with_shared RUNTIME DESTINATION bin)
install(IMPORTED_RUNTIME_ARTIFACTS tapeline::tapeline LIBRARY DESTINATION lib)
