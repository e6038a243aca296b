<?xml version="1.0" encoding="UTF-8"?>
<!-- quick_discovery.xml, with the names of Fast DDS 3. -->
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
  <data_writer profile_name="gostop_quick_repair" is_default_profile="true">
    <times>
      <heartbeat_period><sec>0</sec><nanosec>20000000</nanosec></heartbeat_period>
    </times>
  </data_writer>
</profiles>
