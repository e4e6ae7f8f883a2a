<!-- Neither user is granted a source, so no statement can name a file or a host as a table. -->
<clickhouse>
  <profiles>
    <auditor>
      <!-- 2 refuses writes, but lets a reporting tool choose its own formats and settings. -->
      <readonly>2</readonly>
      <max_execution_time>60</max_execution_time>
      <max_memory_usage>1073741824</max_memory_usage>
    </auditor>
  </profiles>
  <users>
    <default remove="remove"/>
    <waybill>
      <password from_env="PASSWORD_OF_WAYBILL"/>
      <networks><ip>::/0</ip></networks>
      <profile>default</profile>
      <grants>
        <query>GRANT SHOW, SELECT, INSERT, ALTER, CREATE DATABASE, CREATE TABLE, CREATE VIEW, DROP VIEW ON waybill.*</query>
        <query>GRANT SELECT ON system.mutations</query>
        <query>GRANT CREATE TEMPORARY TABLE ON *.*</query>
      </grants>
    </waybill>
    <auditor>
      <password from_env="PASSWORD_OF_AUDITOR"/>
      <networks><ip>::/0</ip></networks>
      <profile>auditor</profile>
      <default_database>waybill</default_database>
      <grants>
        <query>GRANT SELECT ON waybill.*</query>
      </grants>
    </auditor>
  </users>
</clickhouse>
