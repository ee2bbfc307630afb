cmake_minimum_required(VERSION 3.25)
project(Tilewright VERSION 0.1.0 LANGUAGES C CXX)

option(TILEWRIGHT_PYTHON "Build the Python module" ON)
option(TILEWRIGHT_TESTS "Build the C++ tests" OFF)
set(TILEWRIGHT_SANITIZE "" CACHE STRING "Sanitizers to build with, such as address,undefined")

include(cmake/Settings.cmake)
include(cmake/Layers.cmake)

# Each layer sees the headers of the layers that it depends on, and no others.
tilewright_layer(support)
tilewright_layer(runtime DEPENDS support)
tilewright_layer(ir DEPENDS runtime)
tilewright_layer(arith DEPENDS ir)
tilewright_layer(script DEPENDS arith)
tilewright_layer(schedule DEPENDS script)
tilewright_layer(lower DEPENDS script)
tilewright_layer(codegen DEPENDS lower)
tilewright_layer(tune DEPENDS schedule codegen)
tilewright_library()

if(TILEWRIGHT_PYTHON)
  add_subdirectory(python)
endif()
if(TILEWRIGHT_TESTS)
  enable_testing()
  add_subdirectory(tests/cpp)
endif()
