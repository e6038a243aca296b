<?xml version="1.0"?>
<package format="3">
  <name>gostop</name>
  <version>0.2.0</version>
  <description>Real-time feature tracking for DAVIS event cameras, with a learned go/stop policy.</description>
  <maintainer email="maintainers@gostop.invalid">The gostop maintainers</maintainer>
  <license>Apache-2.0</license>

  <buildtool_depend>ament_cmake</buildtool_depend>
  <buildtool_depend>ament_cmake_python</buildtool_depend>
  <buildtool_depend>rosidl_default_generators</buildtool_depend>

  <depend>builtin_interfaces</depend>
  <depend>geometry_msgs</depend>
  <depend>std_msgs</depend>

  <exec_depend>ament_index_python</exec_depend>
  <exec_depend>cv_bridge</exec_depend>
  <exec_depend>diagnostic_aggregator</exec_depend>
  <exec_depend>diagnostic_msgs</exec_depend>
  <exec_depend>event_camera_msgs</exec_depend>
  <exec_depend>launch</exec_depend>
  <exec_depend>launch_ros</exec_depend>
  <exec_depend>rcl_interfaces</exec_depend>
  <exec_depend>rclpy</exec_depend>
  <exec_depend>ros2launch</exec_depend>
  <exec_depend>rosbag2_storage_mcap</exec_depend>
  <exec_depend>rosgraph_msgs</exec_depend>
  <exec_depend>rosidl_default_runtime</exec_depend>
  <exec_depend>rqt_image_view</exec_depend>
  <exec_depend>rqt_robot_monitor</exec_depend>
  <exec_depend>rviz2</exec_depend>
  <exec_depend>sensor_msgs</exec_depend>
  <exec_depend>std_srvs</exec_depend>
  <exec_depend>tf2_msgs</exec_depend>

  <!-- pip adds the libraries that have no key, and newer versions: see docs/install.md. -->
  <exec_depend>python3-h5py</exec_depend>
  <exec_depend>python3-matplotlib</exec_depend>
  <exec_depend>python3-numpy</exec_depend>
  <exec_depend>python3-opencv</exec_depend>
  <exec_depend>python3-pip</exec_depend>
  <exec_depend>python3-rich</exec_depend>
  <exec_depend>python3-typer</exec_depend>
  <exec_depend>python3-venv</exec_depend>
  <exec_depend>python3-yaml</exec_depend>

  <!-- Off by default: system-wide pip fails on Ubuntu 24.04, and 22.04's Numba is too old. -->
  <exec_depend condition="$GOSTOP_ROSDEP_ALL == 1">python3-huggingface-hub-pip</exec_depend>
  <exec_depend condition="$GOSTOP_ROSDEP_ALL == 1">python3-numba</exec_depend>
  <exec_depend condition="$GOSTOP_ROSDEP_ALL == 1">python3-onnxruntime-pip</exec_depend>
  <exec_depend condition="$GOSTOP_ROSDEP_ALL == 1">python3-rosbags-pip</exec_depend>

  <member_of_group>rosidl_interface_packages</member_of_group>

  <export>
    <build_type>ament_cmake</build_type>
  </export>
</package>
