# Nothing that is installed names its prefix, so the tree can be moved.
include(CMakePackageConfigHelpers)
include(GNUInstallDirs)

install(TARGETS shardbag_shared EXPORT shardbag INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
foreach(folder ${SHARDBAG_PUBLIC_FOLDERS})
  install(DIRECTORY ${folder}/shardbag TYPE INCLUDE)
endforeach()
if(SHARDBAG_PROGRAM)
  install(TARGETS shardbag_program)
endif()

set(config_folder ${CMAKE_INSTALL_LIBDIR}/cmake/shardbag)
write_basic_package_version_file(shardbag-config-version.cmake COMPATIBILITY AnyNewerVersion)
install(EXPORT shardbag NAMESPACE shardbag:: FILE shardbag-targets.cmake DESTINATION ${config_folder})
install(FILES cmake/shardbag-config.cmake ${PROJECT_BINARY_DIR}/shardbag-config-version.cmake
        DESTINATION ${config_folder})

file(RELATIVE_PATH headers_from_pc_file
  ${CMAKE_INSTALL_FULL_LIBDIR}/pkgconfig ${CMAKE_INSTALL_FULL_INCLUDEDIR})
configure_file(cmake/shardbag.pc.in shardbag.pc @ONLY)
install(FILES ${PROJECT_BINARY_DIR}/shardbag.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)

if(PROJECT_IS_TOP_LEVEL)
  set(CPACK_GENERATOR DEB TGZ)
  set(CPACK_PACKAGE_FILE_NAME shardbag-${PROJECT_VERSION}-linux-${CMAKE_SYSTEM_PROCESSOR})
  set(CPACK_PACKAGE_DESCRIPTION "The shardbag program, and the library with its C++ and C headers.")
  set(CPACK_PACKAGE_CONTACT unspecified CACHE STRING "The Maintainer field of the .deb")
  set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
  set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
  set(CPACK_DEBIAN_PACKAGE_DEPENDS openmpi-bin)
  set(CPACK_DEBIAN_PACKAGE_RECOMMENDS libopenmpi-dev)
  include(CPack)
endif()
