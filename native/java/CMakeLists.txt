# Builds the library `cltune_jni`, which cltune/Model.java loads. On Android, give this file to externalNativeBuild.
cmake_minimum_required(VERSION 3.10)
project(cltune_jni C)
set(CMAKE_C_STANDARD 99)

add_subdirectory(.. runtime EXCLUDE_FROM_ALL)
add_library(cltune_jni SHARED cltune_jni.c)
set_target_properties(cltune_jni cltune PROPERTIES C_VISIBILITY_PRESET hidden)
target_link_libraries(cltune_jni PRIVATE cltune)
if(NOT ANDROID)  # the NDK has jni.h; elsewhere set JAVA_HOME
  find_package(JNI REQUIRED COMPONENTS JVM)
  target_include_directories(cltune_jni PRIVATE ${JNI_INCLUDE_DIRS})
endif()
