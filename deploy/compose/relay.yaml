# Puts the sandbox behind `exitgate relay`, which captures its connections and holds its grant:
#   docker compose -f docker-compose.yml -f deploy/compose/relay.yaml up -d
services:
  relay:
    build: .
    command: [relay, --proxy, "exitgate:3128"]
    restart: unless-stopped
    read_only: true
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]
    sysctls:
      net.ipv4.ip_unprivileged_port_start: 0 # For ports 53, 80 and 443.
    depends_on:
      probe: {condition: service_completed_successfully}
    environment:
      EXITGATE_GRANT: ${EXITGATE_GRANT:-}
    healthcheck:
      test: [CMD, python, -I, -c, "import socket; socket.create_connection(('127.0.0.1', 3128))"]
    dns: [127.0.0.1]
    networks: [sandbox]

  sandbox:
    network_mode: service:relay
    networks: !reset []
    dns: !reset []
    depends_on:
      relay: {condition: service_started}
    environment:
      HTTP_PROXY: &relay-url http://127.0.0.1:3128
      HTTPS_PROXY: *relay-url
      http_proxy: *relay-url
      https_proxy: *relay-url
      YARN_HTTP_PROXY: *relay-url
      YARN_HTTPS_PROXY: *relay-url
      NO_PROXY: &own localhost,127.0.0.1,::1,0.0.0.0
      no_proxy: *own
      JAVA_TOOL_OPTIONS: -Djavax.net.ssl.trustStore=/run/exitgate/bundle.p12 -Djavax.net.ssl.trustStorePassword=changeit
    volumes: ["./deploy/compose/resolv.conf:/etc/resolv.conf:ro"]
