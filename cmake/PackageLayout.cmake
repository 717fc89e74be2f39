# CPack runs this on the installed tree, to suit it to the package that it is about to make.

set(root ${CPACK_TEMPORARY_DIRECTORY})
set(deploy ${CMAKE_CURRENT_LIST_DIR}/../deploy)

if(CPACK_GENERATOR STREQUAL DEB)
  file(COPY ${deploy}/systemd/sandboxed.service DESTINATION ${root}/usr/lib/systemd/system)
  file(COPY ${deploy}/debian/config.yaml DESTINATION ${root}/etc/sandboxed)
  set(share ${root}/usr/share)
  file(RENAME ${share}/doc/sandboxed/LICENSE ${share}/doc/sandboxed/copyright)
  file(RENAME ${share}/zsh/site-functions ${share}/zsh/vendor-completions)
  execute_process(COMMAND gzip -9n ${share}/man/man1/sandboxed.1 COMMAND_ERROR_IS_FATAL ANY)
else()
  # The program needs none of the rest, so it goes where it is seen first.
  file(RENAME ${root}/bin/sandboxed ${root}/sandboxed)
  file(REMOVE_RECURSE ${root}/bin)
endif()

# Whatever the builder's umask was.
execute_process(COMMAND chmod -R u+w,go+rX,go-w ${root} COMMAND_ERROR_IS_FATAL ANY)
