# A program outside Ridgeline's tree that uses the installed library:
#
#     cmake --install build --prefix PREFIX
#     cmake -S examples/consumer -B build/consumer -DCMAKE_PREFIX_PATH=PREFIX
#     cmake --build build/consumer && build/consumer/consumer examples/llama-3.1-8b.json
cmake_minimum_required(VERSION 3.22)
project(consumer LANGUAGES CXX)

find_package(ridgeline 0.1 REQUIRED)

add_executable(consumer main.cpp)
target_link_libraries(consumer PRIVATE ridgeline::ridgeline)
