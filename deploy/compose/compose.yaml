# Four nodes, Prometheus and Grafana. In this folder: docker compose up --build
name: dflc

x-node: &node
  image: dflc
  pull_policy: never
  command: [run, /srv/dflc]
  environment:
    # Each node takes itself for alone on its host, and would use every core.
    DFLC_THREADS: "1"
  depends_on:
    init: {condition: service_completed_successfully}
  restart: unless-stopped
  cap_drop: [ALL]

services:
  # Makes the cluster once, and gives each node a volume with its own home alone.
  init:
    image: dflc
    build: ../..
    environment:
      INIT_OPTIONS: ${INIT_OPTIONS:-}
    entrypoint: [sh, -ec]
    command:
      - |
        [ -e /srv/monitoring/prometheus.yml ] && exit
        made=$$(mktemp -d)/cluster
        dflc init "$$made" --nodes 4 --hosts node0,node1,node2,node3 $$INIT_OPTIONS
        for node in node0 node1 node2 node3; do cp -a "$$made/$$node/." "/srv/$$node"; done
        cp "$$made/genesis.json" "$$made/alerts.yml" "$$made/prometheus.yml" /srv/monitoring
        rm -r "$$made"
    volumes:
      - node0:/srv/node0
      - node1:/srv/node1
      - node2:/srv/node2
      - node3:/srv/node3
      - monitoring:/srv/monitoring
  node0: {<<: *node, volumes: ["node0:/srv/dflc"]}
  node1: {<<: *node, volumes: ["node1:/srv/dflc"]}
  node2: {<<: *node, volumes: ["node2:/srv/dflc"]}
  node3: {<<: *node, volumes: ["node3:/srv/dflc"]}

  prometheus:
    image: prom/prometheus:v3.5.0
    command: [--config.file=/srv/monitoring/prometheus.yml, --storage.tsdb.path=/prometheus]
    depends_on:
      init: {condition: service_completed_successfully}
    ports: ["127.0.0.1:9090:9090"]
    volumes: ["monitoring:/srv/monitoring:ro", "prometheus:/prometheus"]

  grafana:
    image: grafana/grafana:12.1.0
    environment:
      GF_AUTH_ANONYMOUS_ENABLED: "true"
      GF_SECURITY_DISABLE_INITIAL_ADMIN_CREATION: "true"
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /srv/dashboard.json
    ports: ["127.0.0.1:3000:3000"]
    volumes:
      - ./datasource.yaml:/etc/grafana/provisioning/datasources/dflc.yaml:ro
      - ../monitoring/dashboard.json:/srv/dashboard.json:ro

volumes: {node0: {}, node1: {}, node2: {}, node3: {}, monitoring: {}, prometheus: {}}
