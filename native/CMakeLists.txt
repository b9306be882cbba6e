# Builds the library `cltune`, for add_subdirectory, and the program `run`.
cmake_minimum_required(VERSION 3.10)
project(cltune_model C)
set(CMAKE_C_STANDARD 99)
if(NOT CMAKE_BUILD_TYPE AND CMAKE_SOURCE_DIR STREQUAL PROJECT_SOURCE_DIR)
  set(CMAKE_BUILD_TYPE Release)
endif()

add_library(cltune STATIC cltune.c)
set_target_properties(cltune PROPERTIES POSITION_INDEPENDENT_CODE ON)
target_include_directories(cltune PUBLIC ${CMAKE_CURRENT_SOURCE_DIR})
target_link_libraries(cltune PUBLIC ${CMAKE_DL_LIBS})
if(ANDROID)
  # Phones with pages of 16 KB refuse the NDK's default of 4 KB. This reaches whatever links the library.
  target_link_libraries(cltune PUBLIC -Wl,-z,max-page-size=16384)
endif()

add_executable(run main.c)
target_link_libraries(run PRIVATE cltune)
