<?xml version="1.0" encoding="UTF-8"?>
<!-- For a driver and a tracker on two hosts, with Fast DDS 2: see docs/hosts.md. -->
<profiles xmlns="http://www.eprosima.com/XMLSchemas/fastRTPS_Profiles">
  <participant profile_name="gostop" is_default_profile="true">
    <rtps>
      <sendSocketBufferSize>4194304</sendSocketBufferSize>
      <listenSocketBufferSize>4194304</listenSocketBufferSize>
      <propertiesPolicy>
        <properties>
          <!-- Each datagram fits one Ethernet frame, so a lost frame is resent alone, not with 44 others. -->
          <property><name>fastdds.max_message_size</name><value>1472</value></property>
        </properties>
      </propertiesPolicy>
    </rtps>
  </participant>
  <!-- A reader requests lost data only after a heartbeat, which by default comes every 3 s. -->
  <data_writer profile_name="gostop" is_default_profile="true">
    <times>
      <heartbeatPeriod><sec>0</sec><nanosec>2000000</nanosec></heartbeatPeriod>
      <nackResponseDelay><sec>0</sec><nanosec>0</nanosec></nackResponseDelay>
    </times>
  </data_writer>
  <data_reader profile_name="gostop" is_default_profile="true">
    <times>
      <heartbeatResponseDelay><sec>0</sec><nanosec>0</nanosec></heartbeatResponseDelay>
    </times>
  </data_reader>
</profiles>
