# Names every library that is missing, and how to get it, before anything is compiled.
set(missing "")
foreach(pair IN ITEMS CLI/CLI.hpp=libcli11-dev dlpack/dlpack.h=libdlpack-dev fmt/core.h=libfmt-dev
                      nlohmann/json.hpp=nlohmann-json3-dev sqlite3.h=libsqlite3-dev
                      zlib.h=zlib1g-dev zstd.h=libzstd-dev)
  string(REPLACE "=" ";" pair ${pair})
  list(POP_FRONT pair header package)
  find_path(${package}_INCLUDE_DIR ${header})
  if(${package}_INCLUDE_DIR)
    include_directories(SYSTEM ${${package}_INCLUDE_DIR})
  else()
    list(APPEND missing ${package})
  endif()
endforeach()

if(missing)
  list(JOIN missing " " missing)
  message(FATAL_ERROR "Tilewright needs libraries that are not installed. On Debian or Ubuntu:\n"
                      "  sudo apt install ${missing}\n")
endif()
