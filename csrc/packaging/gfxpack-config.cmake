# find_package(gfxpack) gives the target gfxpack::gfxpack.
if(TARGET gfxpack::gfxpack)
  return()
endif()

add_library(gfxpack::gfxpack SHARED IMPORTED)
set_target_properties(gfxpack::gfxpack PROPERTIES
  INTERFACE_INCLUDE_DIRECTORIES "${CMAKE_CURRENT_LIST_DIR}")
if(WIN32)
  set_target_properties(gfxpack::gfxpack PROPERTIES
    IMPORTED_LOCATION "${CMAKE_CURRENT_LIST_DIR}/gfxpack.dll"
    IMPORTED_IMPLIB "${CMAKE_CURRENT_LIST_DIR}/gfxpack.lib")
else()
  set_target_properties(gfxpack::gfxpack PROPERTIES
    IMPORTED_LOCATION "${CMAKE_CURRENT_LIST_DIR}/libgfxpack.so"
    IMPORTED_SONAME libgfxpack.so)
endif()
