# How everything is compiled.

if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "" FORCE)
endif()
set(CMAKE_C_FLAGS_RELEASE "-O2 -g1 -U_FORTIFY_SOURCE -D_FORTIFY_SOURCE=2")

set(CMAKE_C_STANDARD 17)
set(CMAKE_C_EXTENSIONS ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
include(CheckPIESupported)
check_pie_supported()

set(SANDBOXED_WARNINGS -Wall -Wextra -Wshadow -Wformat=2 -Wno-format-nonliteral -Wvla
    -Wstrict-prototypes -Wmissing-prototypes -Wno-missing-field-initializers)
set(SANDBOXED_GCC_WARNINGS -Wno-format-truncation) # Messages are cut to fit on purpose.
if(SANDBOXED_WERROR)
  list(APPEND SANDBOXED_WARNINGS -Werror)
endif()

add_compile_definitions(_GNU_SOURCE _DARWIN_C_SOURCE SANDBOXED_VERSION="${PROJECT_VERSION}")
add_compile_options(${SANDBOXED_WARNINGS} -fstack-protector-strong)
if(CMAKE_C_COMPILER_ID STREQUAL GNU)
  add_compile_options(${SANDBOXED_GCC_WARNINGS})
endif()
if(on_linux)
  add_link_options(LINKER:-z,relro,-z,now)
endif()

if(SANDBOXED_SANITIZE STREQUAL address)
  set(sanitizers -fsanitize=address,undefined,fuzzer-no-link -fno-sanitize-recover=all)
elseif(SANDBOXED_SANITIZE)
  set(sanitizers -fsanitize=${SANDBOXED_SANITIZE})
endif()
if(sanitizers)
  set(CMAKE_C_FLAGS_RELEASE "-O1 -g1 -fno-omit-frame-pointer")
  add_compile_options(${sanitizers})
  add_link_options(${sanitizers})
endif()
