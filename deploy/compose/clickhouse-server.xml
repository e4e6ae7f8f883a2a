<clickhouse>
  <!-- The grants in clickhouse-users.xml are written for these two. -->
  <access_control_improvements>
    <select_from_system_db_requires_grant>true</select_from_system_db_requires_grant>
    <table_engines_require_grant>false</table_engines_require_grant>
  </access_control_improvements>

  <logger replace="replace">
    <level>warning</level>
    <console>true</console>
  </logger>

  <!-- These tables grow for ever, and faster than the audit does. -->
  <asynchronous_metric_log remove="remove"/>
  <metric_log remove="remove"/>
  <part_log remove="remove"/>
  <processors_profile_log remove="remove"/>
  <query_log remove="remove"/>
  <query_metric_log remove="remove"/>
  <text_log remove="remove"/>
  <trace_log remove="remove"/>
</clickhouse>
