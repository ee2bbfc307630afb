# LLVM is linked statically, so that the library needs none on the machine that it runs on.
find_package(LLVM 22.1 CONFIG QUIET HINTS /usr/lib/llvm-22)
if(NOT LLVM_FOUND)
  message(FATAL_ERROR "Tilewright needs LLVM 22 to build. On Debian: apt-get install llvm-22-dev")
endif()

# Debian's Support library asks for Z3 and zstd as shared libraries. We call nothing that uses the
# first, and the archives of the compressors keep the wheel free of outside dependencies.
find_library(ZSTD_ARCHIVE libzstd.a REQUIRED)
find_library(ZLIB_ARCHIVE libz.a REQUIRED)
set_target_properties(LLVMSupport PROPERTIES INTERFACE_LINK_LIBRARIES
                      "LLVMDemangle;${ZSTD_ARCHIVE};${ZLIB_ARCHIVE}")

target_include_directories(tilewright_codegen SYSTEM PRIVATE ${LLVM_INCLUDE_DIRS})
target_link_libraries(tilewright_codegen PRIVATE LLVMX86CodeGen LLVMX86Desc LLVMX86Info
                      LLVMAArch64CodeGen LLVMAArch64Desc LLVMAArch64Info LLVMipo)
