# Builds the kernel once for each instruction set and precision. Each build is a library of its
# own, so the linker can never hand one build's instructions to a processor that lacks them.
cmake_minimum_required(VERSION 3.18)
project(matrix_online_kernel LANGUAGES NONE)

option(KERNEL_STRICT "Treat warnings as errors" OFF)
option(KERNEL_SANITIZE "Build with AddressSanitizer and UBSan" OFF)
option(KERNEL_RUNNABLE_ONLY "Leave out AVX-512 unless this machine runs it" OFF)

# Without a suitable compiler the package still installs, and runs on JAX alone.
include(CheckLanguage)
check_language(CXX)
if(CMAKE_CXX_COMPILER)
  enable_language(CXX)
  set(CMAKE_CXX_STANDARD 17)
  include(CheckCXXSourceCompiles)
  check_cxx_source_compiles("
    #include <optional>
    typedef float Floats __attribute__((vector_size(16)));
    typedef int Integers __attribute__((vector_size(16)));
    int main() {
      Floats x = __builtin_convertvector(Integers{}, Floats);
      return *std::optional<int>((x > 0 ? x : -x)[0]);
    }" HAS_VECTORS)
endif()
if(NOT HAS_VECTORS OR WIN32)
  message(WARNING "Found neither GCC nor Clang for C++17: installing without the native kernel.")
  return()
endif()

if(NOT XLA_INCLUDE_DIR)
  find_package(Python REQUIRED COMPONENTS Interpreter)
  execute_process(
    COMMAND "${Python_EXECUTABLE}" -c
            "from importlib.util import find_spec; print(find_spec('jaxlib').submodule_search_locations[0])"
    OUTPUT_VARIABLE JAXLIB_DIR OUTPUT_STRIP_TRAILING_WHITESPACE)
  set(XLA_INCLUDE_DIR "${JAXLIB_DIR}/include")
endif()

function(set_options target)
  set_target_properties(${target} PROPERTIES
    PREFIX "" SUFFIX ".so" CXX_VISIBILITY_PRESET hidden VISIBILITY_INLINES_HIDDEN ON)
  install(TARGETS ${target} LIBRARY DESTINATION matrix_online/_backend)
  # -fno-fast-math undoes a -ffast-math from the environment, which would remove the compensation
  # of sums and the checks for NaN.
  target_compile_options(${target} PRIVATE -Wall -Wextra -Wno-psabi ${ARGN}
    -fno-fast-math -fno-math-errno -ffp-contract=fast)
  if(KERNEL_STRICT)
    target_compile_options(${target} PRIVATE -Werror)
  endif()
  if(KERNEL_SANITIZE)
    set(sanitizers -fsanitize=address,undefined,float-cast-overflow -fno-sanitize-recover=all)
    target_compile_options(${target} PRIVATE -O1 -g1 ${sanitizers})
    target_compile_definitions(${target} PRIVATE KERNEL_SANITIZE _GLIBCXX_ASSERTIONS)
    target_link_options(${target} PRIVATE ${sanitizers})
  endif()
endfunction()

# XLA's headers are slow to compile, so one small library reads them, and calls the others.
add_library(bindings MODULE bindings.cc)
target_include_directories(bindings SYSTEM PRIVATE "${XLA_INCLUDE_DIR}")
set_options(bindings)

function(add_kernel name vector_bytes)
  foreach(real float double)
    set(target ${name}_${real})
    add_library(${target} MODULE jobs.cc lanes/job.cc)
    set_options(${target} ${ARGN})
    target_compile_definitions(${target} PRIVATE KERNEL_REAL=${real} KERNEL_VECTOR_BYTES=${vector_bytes})
    target_link_libraries(${target} PRIVATE Threads::Threads)
  endforeach()
endfunction()

find_package(Threads REQUIRED)
if(KERNEL_SANITIZE)
  # The widest vectors in baseline instructions, so that any machine tests the logic of AVX-512.
  add_kernel(baseline 64)
  return()
endif()
add_kernel(baseline 16)
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64" AND NOT CMAKE_OSX_ARCHITECTURES MATCHES "arm64")
  # GCC would copy a struct of vectors in pieces of 16 bytes, and reading it back then stalls.
  include(CheckCXXCompilerFlag)
  check_cxx_compiler_flag(-mmove-max=256 HAS_MOVE_MAX)
  if(HAS_MOVE_MAX)
    set(moves_256 -mmove-max=256 -mstore-max=256)
    set(moves_512 -mmove-max=512 -mstore-max=512)
  endif()
  add_kernel(avx2 32 -mavx2 -mfma ${moves_256})
  if(KERNEL_RUNNABLE_ONLY)
    include(CheckCXXSourceRuns)
    check_cxx_source_runs([[int main() { return !__builtin_cpu_supports("avx512f"); }]] RUNS_AVX512)
  endif()
  if(RUNS_AVX512 OR NOT KERNEL_RUNNABLE_ONLY)
    add_kernel(avx512 64 -mavx512f -mavx512dq -mfma ${moves_512})
  endif()
endif()
