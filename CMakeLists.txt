cmake_minimum_required(VERSION 3.22)
project(edgefr LANGUAGES CXX)

set(CMAKE_CXX_STANDARD 17)
set(CMAKE_CXX_STANDARD_REQUIRED ON)

if(NOT CMAKE_CXX_COMPILER_ID MATCHES "GNU|Clang")
  message(FATAL_ERROR "edgefr's kernels need GCC or Clang, and the compiler is ${CMAKE_CXX_COMPILER_ID}")
endif()
find_package(Threads REQUIRED)
# Not -ffast-math: the operations rely on NaN comparing false. Only the vector layer fuses a product with a sum, so
# that a result does not depend on how the work was cut into tiles.
set(cpu_options -O3 -fno-math-errno -ffp-contract=off -Wall -Wextra -Wno-psabi)

set(PYBIND11_FINDPYTHON ON)
find_package(pybind11 CONFIG REQUIRED)
pybind11_add_module(_native kernels/host.cpp)
target_link_libraries(_native PRIVATE Threads::Threads)
target_compile_options(_native PRIVATE ${cpu_options})
install(TARGETS _native LIBRARY DESTINATION edgefr)

# A library of the CPU's operations for one instruction set, if the compiler knows its flags. See kernels/vectors.h.
include(CheckCXXCompilerFlag)
function(add_instruction_set name layer lanes)
  if(ARGN)
    list(JOIN ARGN " " flags)
    check_cxx_compiler_flag("${flags}" compiles_${name})
    if(NOT compiles_${name})
      return()
    endif()
  endif()
  add_library(cpu_${name} MODULE kernels/cpu.cpp)
  set_target_properties(cpu_${name} PROPERTIES PREFIX "" SUFFIX ".kernels" CXX_VISIBILITY_PRESET hidden VISIBILITY_INLINES_HIDDEN ON)
  target_compile_definitions(cpu_${name} PRIVATE EDGEFR_VECTORS="${layer}.h" EDGEFR_LANES=${lanes})
  target_compile_options(cpu_${name} PRIVATE ${cpu_options} ${ARGN})
  target_link_libraries(cpu_${name} PRIVATE Threads::Threads)
  add_dependencies(_native cpu_${name})
  install(TARGETS cpu_${name} LIBRARY DESTINATION edgefr)
endfunction()

add_instruction_set(plain plain 4)
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64|amd64")
  add_instruction_set(avx2 x86 8 -mavx2 -mfma)
  add_instruction_set(avxvnni x86 8 -mavx2 -mfma -mavxvnni)
  add_instruction_set(avx512 x86 16 -mfma -mavx512bw -mavx512dq -mavx512vl -mavx512vnni)
elseif(CMAKE_SYSTEM_PROCESSOR MATCHES "aarch64|arm64")
  # GCC's first scheduling pass moves loads so far ahead that a block's sums no longer fit the registers.
  list(APPEND cpu_options $<$<CXX_COMPILER_ID:GNU>:-fno-schedule-insns>)
  add_instruction_set(neon neon 4)
  add_instruction_set(neondot neon 4 -march=armv8.2-a+dotprod)
endif()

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
