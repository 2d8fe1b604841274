# Builds the examples of fixed sizes. CMAKE_PREFIX_PATH names the folder that `compile` wrote.

cmake_minimum_required(VERSION 3.18)
project(examples C Fortran)
find_package(diffuse CONFIG REQUIRED)

add_executable(fixed_c fixed.c)
target_link_libraries(fixed_c diffuse::diffuse)

add_executable(fixed_fortran fixed.f90)
target_link_libraries(fixed_fortran diffuse::fortran)
