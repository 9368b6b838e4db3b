# A server and five sites, which train the built-in example to a report in ./runs. See docs/how-to/containers.md.
#
#   docker compose up
#   ARGS="strategies/fedavg.yaml --set seed=1" docker compose run --rm submit
#
# If your user id is not 1000, first: export FAIRFL_USER=$(id -u):$(id -g)
# For a federation of your own, `fairfl compose` writes the file.

x-container: &container
  image: fairfl-flower:local
  # The volumes service builds it.
  pull_policy: never
  user: "${FAIRFL_USER:-1000:1000}"
  init: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

x-site: &site
  <<: *container
  command: fairfl client /site
  environment:
    XDG_CACHE_HOME: /site/state/cache
  restart: unless-stopped
  stop_grace_period: 20s
  depends_on:
    server: {condition: service_healthy}
  healthcheck:
    test: [CMD, test, -e, /site/state/connected]
    interval: 5s
    start_period: 180s

services:
  # Docker makes a new volume root's own. This opens each to the other containers' user, and needs no capability.
  volumes:
    <<: *container
    build: .
    pull_policy: build
    user: "0:0"
    command: find /volumes -mindepth 1 -maxdepth 1 -user root -exec chmod 1777 {} +
    network_mode: none
    volumes:
      - site-0:/volumes/site-0
      - site-1:/volumes/site-1
      - site-2:/volumes/site-2
      - site-3:/volumes/site-3
      - site-4:/volumes/site-4

  provision:
    <<: *container
    command: fairfl provision /work/federation --address server:9443 --sites site-0,site-1,site-2,site-3,site-4 --simulated
    network_mode: none
    depends_on:
      volumes: {condition: service_completed_successfully}
    volumes:
      - federation:/work/federation
      - site-0:/work/federation/bundles/site-0
      - site-1:/work/federation/bundles/site-1
      - site-2:/work/federation/bundles/site-2
      - site-3:/work/federation/bundles/site-3
      - site-4:/work/federation/bundles/site-4

  # The SuperLink is on this container's loopback. The sites reach only the proxy, on port 9443.
  server:
    <<: *container
    command: fairfl server /work/federation
    restart: unless-stopped
    stop_grace_period: 30s
    depends_on:
      provision: {condition: service_completed_successfully}
    healthcheck:
      test: [CMD-SHELL, "find /work/federation/running/healthy -mmin -1 | grep -q ."]
      interval: 5s
      start_period: 180s
    volumes:
      - federation:/work/federation
      - ${FAIRFL_RUNS:-./runs}:/work/runs

  site-0:
    <<: *site
    volumes: ["site-0:/site"]
  site-1:
    <<: *site
    volumes: ["site-1:/site"]
  site-2:
    <<: *site
    volumes: ["site-2:/site"]
  site-3:
    <<: *site
    volumes: ["site-3:/site"]
  site-4:
    <<: *site
    volumes: ["site-4:/site"]

  submit:
    <<: *container
    command: fairfl submit --federation /work/federation ${ARGS:-}
    network_mode: service:server
    depends_on:
      server: {condition: service_healthy}
      site-0: {condition: service_started}
      site-1: {condition: service_started}
      site-2: {condition: service_started}
      site-3: {condition: service_started}
      site-4: {condition: service_started}
    volumes:
      - federation:/work/federation:ro
      - ${FAIRFL_RUNS:-./runs}:/work/runs

volumes:
  federation:
  site-0:
  site-1:
  site-2:
  site-3:
  site-4:
