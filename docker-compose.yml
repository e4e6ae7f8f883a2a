# Waybill's roles, one Kafka broker, ClickHouse and the sandbox provider. See docs/compose.md.
#
#   sh deploy/compose/write-env.sh
#   docker compose up --build --wait

name: waybill

x-service: &service
  restart: always
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  logging:
    driver: local  # it rotates, and the default does not

x-waybill: &waybill
  <<: *service
  build: .
  init: true
  read_only: true
  tmpfs: [/tmp]

x-role: &role
  <<: *waybill
  stop_grace_period: 60s  # a worker waits for the replies to what it has sent
  # Only the starter is pointed at the sandbox. A SITE of your own sends where its settings say.
  env_file:
    - path: ${SITE:-./deploy/compose}/waybill.env
      required: false
  depends_on:
    kafka: {condition: service_healthy}

x-site: &site
  type: bind
  source: ${SITE:-./src/waybill/starter}
  target: /etc/waybill
  read_only: true
  bind: {create_host_path: false}

x-settings: &settings
  WAYBILL_INTAKE__LISTEN: 0.0.0.0:8080
  WAYBILL_INTAKE__ADMIN_URL: http://admin:8081
  WAYBILL_ADMIN__LISTEN: 0.0.0.0:8081
  WAYBILL_KAFKA__BOOTSTRAP_SERVERS: kafka:9092
  WAYBILL_KAFKA__USERNAME: waybill
  WAYBILL_KAFKA__PASSWORD: ${KAFKA_PASSWORD:?run `sh deploy/compose/write-env.sh` to write .env}

x-audit-settings: &audit-settings
  <<: *settings
  WAYBILL_CLICKHOUSE__URL: http://waybill:${CLICKHOUSE_PASSWORD:?run `sh deploy/compose/write-env.sh` to write .env}@clickhouse:8123/waybill

x-check: &check
  interval: 10s
  timeout: 10s
  retries: 3
  start_period: 120s

x-get: &get |
  import http.client, sys
  connection = http.client.HTTPConnection(sys.argv[1], timeout=8)
  connection.request("GET", sys.argv[2])
  reply = connection.getresponse()
  sys.exit(reply.read().decode() if reply.status != 200 else 0)

services:
  intake:
    <<: *role
    command: [run, intake]
    environment: *settings
    ports: ["${INTAKE_PORT:-8080}:8080"]
    volumes: [*site, "uploads:/var/lib/waybill/files"]
    healthcheck:
      <<: *check
      test: [CMD, python, -Sc, *get, "127.0.0.1:8080", /readyz]

  worker:
    <<: *role
    command: [run, worker, --health, "127.0.0.1:8082"]
    environment: *settings
    deploy:
      replicas: ${WORKERS:-2}
    # Each worker locks a folder of its own in `index`.
    volumes: [*site, "uploads:/var/lib/waybill/files", "content:/var/lib/waybill/content", "index:/var/lib/waybill/index"]
    healthcheck:
      <<: *check
      test: [CMD, python, -Sc, *get, "127.0.0.1:8082", /readyz]

  projector:
    <<: *role
    command: [run, projector, --health, "127.0.0.1:8083"]
    environment: *audit-settings
    volumes: [*site]
    depends_on:
      kafka: {condition: service_healthy}
      clickhouse: {condition: service_healthy}
    healthcheck:
      <<: *check
      test: [CMD, python, -Sc, *get, "127.0.0.1:8083", /readyz]

  # It does not wait for ClickHouse: `status` and `pause` work without it.
  admin:
    <<: *role
    command: [run, admin]
    environment:
      <<: *audit-settings
      WAYBILL_ADMIN__TOKEN: ${ADMIN_TOKEN:?run `sh deploy/compose/write-env.sh` to write .env}
    ports: ["127.0.0.1:8081:8081"]
    volumes: [*site, "admin:/var/lib/waybill", "uploads:/var/lib/waybill/files", "content:/var/lib/waybill/content"]
    healthcheck:
      <<: *check
      test: [CMD, python, -Sc, *get, "127.0.0.1:8081", /readyz]

  sandbox:
    <<: *waybill
    command: [sandbox, --listen, "0.0.0.0:8025"]
    ports: ["127.0.0.1:8025:8025"]
    healthcheck:
      <<: *check
      test: [CMD, python, -Sc, *get, "127.0.0.1:8025", /healthz]

  kafka:
    <<: *service
    image: apache/kafka:4.4.0
    user: appuser
    stop_grace_period: 60s
    environment:
      CLUSTER_ID: d2F5YmlsbC1jb21wb3NlMQ  # a name, not a secret
      KAFKA_HEAP_OPTS: -Xms128m -Xmx512m
      KAFKA_LOG4J_ROOT_LOGLEVEL: WARN
      KAFKA_NODE_ID: 1
      KAFKA_PROCESS_ROLES: broker,controller
      KAFKA_LOG_DIRS: /var/lib/kafka/data

      KAFKA_LISTENERS: CLIENT://0.0.0.0:9092,CONTROLLER://127.0.0.1:9093
      KAFKA_ADVERTISED_LISTENERS: CLIENT://kafka:9092
      KAFKA_CONTROLLER_QUORUM_VOTERS: 1@127.0.0.1:9093
      KAFKA_CONTROLLER_LISTENER_NAMES: CONTROLLER
      KAFKA_INTER_BROKER_LISTENER_NAME: CLIENT
      KAFKA_LISTENER_SECURITY_PROTOCOL_MAP: CLIENT:SASL_PLAINTEXT,CONTROLLER:PLAINTEXT
      KAFKA_SASL_ENABLED_MECHANISMS: PLAIN
      KAFKA_SASL_MECHANISM_INTER_BROKER_PROTOCOL: PLAIN
      KAFKA_LISTENER_NAME_CLIENT_PLAIN_SASL_JAAS_CONFIG: >-
        org.apache.kafka.common.security.plain.PlainLoginModule required
        username="waybill" password="${KAFKA_PASSWORD}" user_waybill="${KAFKA_PASSWORD}";

      # A lone broker has no replica to lean on. This default covers the offsets and transaction logs too.
      KAFKA_LOG_FLUSH_INTERVAL_MESSAGES: 1
      KAFKA_LOG_RETENTION_MS: -1
      KAFKA_AUTO_CREATE_TOPICS_ENABLE: "false"
      KAFKA_MESSAGE_MAX_BYTES: 8388608
      KAFKA_OFFSETS_TOPIC_REPLICATION_FACTOR: 1
      KAFKA_OFFSETS_TOPIC_NUM_PARTITIONS: 1
      KAFKA_TRANSACTION_STATE_LOG_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_MIN_ISR: 1
      KAFKA_TRANSACTION_STATE_LOG_NUM_PARTITIONS: 1

      # Small transactions, and a quick return after a crash.
      KAFKA_GROUP_INITIAL_REBALANCE_DELAY_MS: 0
      KAFKA_GROUP_COORDINATOR_APPEND_LINGER_MS: 0
      KAFKA_ADD_PARTITIONS_TO_TXN_RETRY_BACKOFF_MS: 2
      KAFKA_TRANSACTION_ABORT_TIMED_OUT_TRANSACTION_CLEANUP_INTERVAL_MS: 2000
      KAFKA_BROKER_SESSION_TIMEOUT_MS: 2000
      KAFKA_BROKER_HEARTBEAT_INTERVAL_MS: 500
    volumes: ["kafka:/var/lib/kafka/data"]
    healthcheck:
      <<: *check
      # Kafka opens this port last, once it has recovered its logs.
      test: [CMD, bash, -c, ": </dev/tcp/127.0.0.1/9092"]

  clickhouse:
    <<: *service
    image: clickhouse/clickhouse-server:26.11.2.4
    user: clickhouse
    stop_grace_period: 60s
    environment:
      CLICKHOUSE_SKIP_USER_SETUP: 1
      PASSWORD_OF_WAYBILL: ${CLICKHOUSE_PASSWORD}
      PASSWORD_OF_AUDITOR: ${AUDITOR_PASSWORD:?run `sh deploy/compose/write-env.sh` to write .env}
    ports: ["127.0.0.1:8123:8123"]
    ulimits:
      nofile: 262144
    volumes:
      - clickhouse:/var/lib/clickhouse
      - ./deploy/compose/clickhouse-server.xml:/etc/clickhouse-server/config.d/waybill.xml:ro
      - ./deploy/compose/clickhouse-users.xml:/etc/clickhouse-server/users.d/waybill.xml:ro
    healthcheck:
      <<: *check
      test: [CMD, wget, --no-proxy, -qO-, "http://127.0.0.1:8123/ping"]

volumes:
  kafka:
  clickhouse:
  content:
  uploads:
  index:
  admin:
