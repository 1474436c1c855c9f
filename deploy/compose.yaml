# One name server and one broker. Clients dial ADVERTISED_HOST, an IP address of this
# machine; by default only its own programs can. For other machines and containers:
#
#   ADVERTISED_HOST=192.0.2.7 docker compose -f deploy/compose.yaml up
name: apogee

x-server: &server
  build: ..
  restart: unless-stopped
  read_only: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

services:
  namesrv:
    <<: *server
    command: [namesrv]
    ports: ["${ADVERTISED_HOST:-127.0.0.1}:${NAMESRV_PORT:-9876}:9876"]
    volumes: ["namesrv:/var/lib/apogee"]

  broker:
    <<: *server
    command:
      - broker
      - --brokerName=broker-a
      - --namesrvAddr=namesrv:9876
      - --brokerIP1=${ADVERTISED_HOST:-127.0.0.1}
      - --advertisedPort=${BROKER_PORT:-10911}
      - --storePathRootDir=/var/lib/apogee/store
    ports: ["${ADVERTISED_HOST:-127.0.0.1}:${BROKER_PORT:-10911}:10911"]
    volumes: ["broker:/var/lib/apogee"]
    depends_on: [namesrv]
    stop_grace_period: 2m

volumes:
  namesrv:
  broker:
