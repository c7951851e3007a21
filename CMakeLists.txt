# Stages the SDK for a firmware image, as plain files. Nothing is compiled, and the build machine
# needs no Python. docs/deployment.md has the steps.
cmake_minimum_required(VERSION 3.19)

file(READ pyproject.toml pyproject)
string(REGEX MATCH "\nversion = \"([0-9.]+)\"" _ "${pyproject}")
project(semcam VERSION ${CMAKE_MATCH_1} LANGUAGES NONE)

set(SEMCAM_BUNDLE "${PROJECT_SOURCE_DIR}/sdk/semcam/models" CACHE PATH "The model bundle to stage")
set(SEMCAM_PYTHON "/opt/semcam/venv/bin/python" CACHE STRING "The Python on the device")
set(SEMCAM_ENGINE_CACHE "/var/cache/semcam" CACHE STRING "Where the service keeps TensorRT engines")

set(generated "${PROJECT_BINARY_DIR}/generated")
set(library_directory lib/semcam)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS
    pyproject.toml sdk/semcam/inference/model_specs.json "${SEMCAM_BUNDLE}/manifest.json")

# The bundle, without the server's models and the trainable weights.
file(READ sdk/semcam/inference/model_specs.json model_specs)
file(READ "${SEMCAM_BUNDLE}/manifest.json" source_manifest)
set(manifest "${source_manifest}")
string(JSON count LENGTH "${source_manifest}" models)
math(EXPR last_index "${count} - 1")
foreach(index RANGE ${last_index})
    string(JSON name MEMBER "${source_manifest}" models ${index})
    string(JSON targets ERROR_VARIABLE _ GET "${model_specs}" ${name} targets)
    if(NOT targets MATCHES "\"device\"")
        string(JSON manifest REMOVE "${manifest}" models ${name})
        continue()
    endif()
    string(JSON graph GET "${source_manifest}" models ${name} onnx name)
    string(JSON expected_hash GET "${source_manifest}" models ${name} onnx sha256)
    file(SHA256 "${SEMCAM_BUNDLE}/${graph}" actual_hash)
    if(NOT actual_hash STREQUAL expected_hash)
        message(FATAL_ERROR "${SEMCAM_BUNDLE}/${graph} is damaged")
    endif()
    install(FILES "${SEMCAM_BUNDLE}/${graph}" DESTINATION ${library_directory}/semcam/models)
endforeach()
string(JSON count LENGTH "${model_specs}")
math(EXPR last_index "${count} - 1")
foreach(index RANGE ${last_index})
    string(JSON name MEMBER "${model_specs}" ${index})
    string(JSON targets GET "${model_specs}" ${name} targets)
    string(JSON _ ERROR_VARIABLE missing GET "${source_manifest}" models ${name})
    if(missing AND targets MATCHES "\"device\"")
        message(FATAL_ERROR "${SEMCAM_BUNDLE} has no ${name}: it is not a bundle for a device")
    endif()
endforeach()
file(WRITE "${generated}/manifest.json" "${manifest}\n")

# What pip would have written: the SDK's own entry points, and its dependencies.
set(entry_points "")
foreach(group commands engines)
    string(REGEX MATCH "entry-points.\"semcam.${group}\"]\n([^[]*)" _ "${pyproject}")
    string(REGEX MATCHALL "[a-z]+ = \"semcam\\.[^\n]*\n" lines "${CMAKE_MATCH_1}")
    string(REGEX REPLACE "[\";]" "" lines "${lines}")
    string(APPEND entry_points "[semcam.${group}]\n${lines}\n")
endforeach()
file(WRITE "${generated}/entry_points.txt" "${entry_points}")
file(WRITE "${generated}/METADATA" "Metadata-Version: 2.1\nName: semcam\nVersion: ${PROJECT_VERSION}\n")
string(REGEX MATCH "\ndependencies = \\[\n([^]]*)]" _ "${pyproject}")
string(REGEX REPLACE "    \"|\",|    " "" requirements "${CMAKE_MATCH_1}")
file(WRITE "${generated}/requirements.txt" "${requirements}")

configure_file(firmware/semcam.in "${generated}/semcam" @ONLY)
configure_file(firmware/semcam-sensor.service.in "${generated}/semcam-sensor.service" @ONLY)

# An implicitly created directory gets the builder's umask, which may deny the service access.
foreach(directory . bin lib lib/systemd lib/systemd/system share share/semcam
        ${library_directory} ${library_directory}/semcam/models ${library_directory}/semcam-${PROJECT_VERSION}.dist-info)
    install(DIRECTORY DESTINATION ${directory})
endforeach()
install(DIRECTORY sdk/semcam DESTINATION ${library_directory}
    PATTERN __pycache__ EXCLUDE PATTERN models EXCLUDE)
install(FILES "${generated}/manifest.json" DESTINATION ${library_directory}/semcam/models)
install(FILES "${generated}/METADATA" "${generated}/entry_points.txt"
    DESTINATION ${library_directory}/semcam-${PROJECT_VERSION}.dist-info)
install(PROGRAMS "${generated}/semcam" DESTINATION bin)
install(FILES "${generated}/semcam-sensor.service" DESTINATION lib/systemd/system)
install(FILES firmware/sensor.toml "${generated}/requirements.txt" LICENSE DESTINATION share/semcam)

set(stage_directory "${PROJECT_BINARY_DIR}/stage")
set(stage_command "${CMAKE_COMMAND}" -E env "DESTDIR=${stage_directory}" "${CMAKE_COMMAND}" --install .)
set(staged_program "${stage_directory}${CMAKE_INSTALL_PREFIX}/bin/semcam")

add_custom_target(engines
    COMMAND ${stage_command}
    COMMAND "${CMAKE_COMMAND}" -E env "CACHE_DIRECTORY=${SEMCAM_ENGINE_CACHE}"
        "${staged_program}" doctor --engine tensorrt
    COMMENT "Building the TensorRT engines, which must be done on the board"
    USES_TERMINAL VERBATIM)

enable_testing()
add_test(NAME stage COMMAND ${stage_command})
add_test(NAME doctor COMMAND "${staged_program}" doctor --engine cpu)
add_test(NAME sensor COMMAND "${CMAKE_COMMAND}" -E env
    "PYTHONPATH=${stage_directory}${CMAKE_INSTALL_PREFIX}/${library_directory}"
    "${SEMCAM_PYTHON}" -B "${PROJECT_SOURCE_DIR}/firmware/smoke_test.py" "${stage_directory}")
set_tests_properties(stage PROPERTIES FIXTURES_SETUP staged)
set_tests_properties(doctor sensor PROPERTIES FIXTURES_REQUIRED staged)

set(CPACK_GENERATOR DEB TGZ)
set(CPACK_PACKAGE_FILE_NAME "semcam-${PROJECT_VERSION}")
set(CPACK_PACKAGE_CONTACT "The semcam project")
set(CPACK_PACKAGE_DESCRIPTION "It needs a Python with the packages in share/semcam/requirements.txt.")
set(CPACK_PACKAGE_DESCRIPTION_SUMMARY "A live picture from a camera, over links too thin for video")
set(CPACK_PACKAGING_INSTALL_PREFIX "${CMAKE_INSTALL_PREFIX}")
set(CPACK_DEBIAN_PACKAGE_ARCHITECTURE all)
set(CPACK_DEBIAN_PACKAGE_DEPENDS "python3 (>= 3.10), python3-venv")
set(CPACK_DEBIAN_PACKAGE_RECOMMENDS "gstreamer1.0-tools, gstreamer1.0-plugins-good")
include(CPack)
