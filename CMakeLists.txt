cmake_minimum_required(VERSION 3.22)
project(edgefr LANGUAGES CXX)

set(CMAKE_CXX_STANDARD 17)
set(CMAKE_CXX_STANDARD_REQUIRED ON)

set(PYBIND11_FINDPYTHON ON)
find_package(pybind11 CONFIG REQUIRED)
pybind11_add_module(_native kernels/host.cpp)
find_package(Threads REQUIRED)
target_link_libraries(_native PRIVATE Threads::Threads)
if(NOT MSVC)
  # Not -ffast-math: the operations rely on NaN comparing false.
  target_compile_options(_native PRIVATE -O3 -fno-math-errno -Wall -Wextra)
endif()
install(TARGETS _native LIBRARY DESTINATION edgefr)
# Copied with the module, so that even in an editable install CuPy compiles the structs that it describes.
install(DIRECTORY kernels DESTINATION edgefr PATTERN stand_in EXCLUDE)  # stand_in is for the tests

# CuPy compiles the kernels at run time, so an install needs no nvcc. Where there is one, the target
# `cuda_kernels` proves that they compile for every supported GPU without spilling registers.
include(CheckLanguage)
if(NOT SKBUILD)
  check_language(CUDA)
endif()
if(CMAKE_CUDA_COMPILER)
  set(CMAKE_CUDA_ARCHITECTURES 75 80 86 87 89 90 100 110 120 CACHE STRING "GPUs to compile for")
  enable_language(CUDA)
  add_library(cuda_kernels OBJECT kernels/device.cu kernels/mask_bands.cu)
  set_target_properties(cuda_kernels PROPERTIES CUDA_STANDARD 17)
  target_compile_options(cuda_kernels PRIVATE --Werror=all-warnings -Xptxas=--warn-on-spills)
endif()
