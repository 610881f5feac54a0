cmake_minimum_required(VERSION 3.25)
project(actor LANGUAGES CXX)

find_package(tdstore 0.1 REQUIRED)

add_executable(actor actor.cc)
target_link_libraries(actor PRIVATE tdstore::torch)
