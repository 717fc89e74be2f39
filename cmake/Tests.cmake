# tests/unit/NAME.c becomes unit_NAME, and under AddressSanitizer tests/fuzz/NAME.c fuzz_NAME.

pkg_check_modules(cmocka REQUIRED IMPORTED_TARGET cmocka)

# The guest once more, with this machine's compiler and libc, where sanitizers can watch it.
sources_in(hosted_guest_sources guest)
list(FILTER hosted_guest_sources EXCLUDE REGEX "/main\\.c$")
if(on_linux)
  add_library(sandboxed_guest_parts STATIC ${hosted_guest_sources})
  target_link_libraries(sandboxed_guest_parts PUBLIC sandboxed_parts)
endif()

function(add_test_programs kind)
  file(GLOB programs CONFIGURE_DEPENDS tests/${kind}/*.c)
  foreach(source IN LISTS programs)
    get_filename_component(name ${source} NAME_WE)
    add_executable(${kind}_${name} ${source})
    set_target_properties(${kind}_${name} PROPERTIES
                          RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)
    target_include_directories(${kind}_${name} PRIVATE tests)
    target_link_libraries(${kind}_${name} PRIVATE sandboxed_parts ${ARGN}
                          $<TARGET_NAME_IF_EXISTS:sandboxed_guest_parts>)
  endforeach()
endfunction()

add_test_programs(unit PkgConfig::cmocka)
if(SANDBOXED_SANITIZE STREQUAL address)
  add_test_programs(fuzz -fsanitize=fuzzer)
  add_executable(guest_hosted src/guest/main.c)
  target_link_libraries(guest_hosted PRIVATE sandboxed_guest_parts)
  set_target_properties(guest_hosted PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)
endif()
