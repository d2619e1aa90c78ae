cmake_minimum_required(VERSION 3.22)
project(greedy LANGUAGES CXX)
find_package(ridgeline REQUIRED)
ridgeline_add_module(greedy greedy.cpp)
