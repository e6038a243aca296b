cmake_minimum_required(VERSION 3.20)
project(gostop)

find_package(ament_cmake REQUIRED)
find_package(ament_cmake_python REQUIRED)
find_package(builtin_interfaces REQUIRED)
find_package(geometry_msgs REQUIRED)
find_package(rosidl_default_generators REQUIRED)
find_package(std_msgs REQUIRED)

rosidl_generate_interfaces(${PROJECT_NAME}
  msg/FeatureTracks.msg
  msg/ServoStatus.msg
  msg/TrackedObject.msg
  msg/TrackedObjects.msg
  srv/AddFeatures.srv
  srv/AddObject.srv
  srv/NamedGoal.srv
  srv/RemoveFeatures.srv
  srv/RemoveObject.srv
  srv/Teach.srv
  DEPENDENCIES builtin_interfaces geometry_msgs std_msgs
)
install(DIRECTORY config launch DESTINATION share/${PROJECT_NAME} PATTERN __pycache__ EXCLUDE
  PATTERN training EXCLUDE)  # a link to the presets, which the module carries

# Executables name the Python that built them, so that they find a venv's libraries from any shell.
function(install_executable name module arguments destination)
  configure_file(tools/executable.py.in ${CMAKE_BINARY_DIR}/executables/${name} @ONLY)
  install(PROGRAMS ${CMAKE_BINARY_DIR}/executables/${name} DESTINATION ${destination})
endfunction()
foreach(node driver tracker recorder servo sim_arm)
  install_executable(${node} gostop_ros.nodes.process "\"${node}\"" lib/${PROJECT_NAME})
endforeach()

option(GOSTOP_INSTALL_MODULE "Install gostop_ros and its command; off where pip has done so" ON)
if(GOSTOP_INSTALL_MODULE)
  ament_python_install_package(gostop_ros)
  install_executable(gostop gostop_ros.__main__ "" bin)
endif()

ament_export_dependencies(rosidl_default_runtime)
ament_package()
