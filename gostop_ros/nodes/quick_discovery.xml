<?xml version="1.0" encoding="UTF-8"?>
<!-- A starting Fast DDS process can miss a running one's reply, and then waits for its next
     announcement, which by default is up to 3 s away. -->
<profiles xmlns="http://www.eprosima.com/XMLSchemas/fastRTPS_Profiles">
  <participant profile_name="gostop_quick_discovery" is_default_profile="true">
    <rtps>
      <builtin>
        <discovery_config>
          <leaseAnnouncement><sec>0</sec><nanosec>200000000</nanosec></leaseAnnouncement>
        </discovery_config>
      </builtin>
    </rtps>
  </participant>
  <!-- A reader asks for what it has missed only after a heartbeat, by default up to 3 s away too. -->
  <data_writer profile_name="gostop_quick_repair" is_default_profile="true">
    <times>
      <heartbeatPeriod><sec>0</sec><nanosec>20000000</nanosec></heartbeatPeriod>
    </times>
  </data_writer>
</profiles>
