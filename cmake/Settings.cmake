# Compiler settings for every target.

if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "" FORCE)
endif()
string(REPLACE "-O3" "-O2" CMAKE_CXX_FLAGS_RELEASE "${CMAKE_CXX_FLAGS_RELEASE}")

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_VISIBILITY_INLINES_HIDDEN ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)

# Nodes are aggregates, and are made by naming only the fields that matter.
add_compile_options(-Wall -Wextra -Wno-missing-field-initializers)
# libstdc++ 12 uses its own deprecated functions in std::stable_sort, and Clang reports that.
add_compile_options($<$<CXX_COMPILER_ID:Clang>:-Wno-deprecated-declarations>)
# The interpreter rounds after every operation, so the C++ compiler must not fuse any.
add_compile_options(-ffp-contract=off -fno-semantic-interposition -ffunction-sections)
# Text is read the same way on every processor.
if(CMAKE_SYSTEM_PROCESSOR STREQUAL aarch64)
  add_compile_options(-fsigned-char)
endif()
# Cached kernels are keyed by the build id.
add_link_options(LINKER:--gc-sections LINKER:--build-id=sha1)

if(TILEWRIGHT_FUZZ)
  add_compile_options(-fsanitize=fuzzer-no-link)
  add_link_options(-fsanitize=fuzzer-no-link)
endif()
if(TILEWRIGHT_SANITIZE)
  add_compile_options(-fsanitize=${TILEWRIGHT_SANITIZE} -fno-sanitize-recover=all
                      -fno-omit-frame-pointer -g1 -O1)
  add_link_options(-fsanitize=${TILEWRIGHT_SANITIZE})
endif()

# The build tree holds the Python package as it is installed, with the library and programs in it.
set(TILEWRIGHT_PACKAGE_DIR ${PROJECT_BINARY_DIR}/python/tilewright)
