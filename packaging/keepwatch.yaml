# keepwatch serve --config keepwatch.yaml
#
# Every key is optional. A line that starts with "#" and no space is a setting
# that is switched off. Paths are relative to this file. Try a change with
# "keepwatch check"; docs/configuration.md has the details.

# The audit. Under systemd, use /var/lib/keepwatch/keepwatch.db. Several brokers
# can share one at postgres://USER:PASSWORD@HOST/DATABASE; see docs/cluster.md.
db: keepwatch.db

# This broker's name in the audit, unique among those that share it. The default
# is the host name.
#node: edge-1

# Delete audit records older than this. The default is to keep them all.
#retention: 90d

# Where persistent sessions, their queues and retained messages are kept. The
# default is beside the audit; see docs/persistence.md. "none" keeps nothing.
#persistence: state.db

# Beyond loopback, a listener needs a password file, client certificates or
# allow_anonymous. Types are tcp, tls, ws, wss and unix.
listeners:
  - type: tcp
    address: 127.0.0.1:1883
    #proxy_protocol: [10.0.0.5/32] # load balancers that pass on the addresses of devices

  #- type: tls
  #  address: 0.0.0.0:8883
  #  name: devices # in the audit; the default is the type
  #  tls:
  #    cert_file: server.crt
  #    key_file: server.key
  #    client_ca_file: clients.crt # without it, none is asked for
  #    client_certificate: required # or optional
  #    cipher_suites: [default, AES128-SHA256] # only if old firmware needs it

  #- type: ws
  #  address: 127.0.0.1:8080
  #  origins: [https://app.example.com] # web pages that may connect

  #- type: unix
  #  path: keepwatch.sock

# SIGHUP reloads this section, its files, the certificates and the log level.
auth:
  # Mosquitto's files, unchanged.
  #password_file: passwd
  #acl_file: acl

  # Admit clients that give no user name, on every listener.
  #allow_anonymous: false

  # Take the common name of a client certificate as the user name.
  #certificate_names: true

  # Tie client ids to users, so that nobody can take over another's session.
  #client_id_pattern: "%u"

# SIGHUP reloads this section. A tighter limit waits for each device's next connect.
keepalive:
  # How many keepalives a device may stay silent for.
  multiplier: 1.5

  # Bounds on the keepalive. MQTT 5 clients are told; older ones cannot be, so
  # max spares them unless strict_max is set.
  #min: 5s
  #max: 5m
  strict_max: false

  # Only record what the settings above would have cut short.
  observe_only: false

# Each device's state, on $keepwatch/devices/<client id> and in the audit.
presence:
  enabled: true
  flap_drops: 5 # this many drops within the window flag a device as flapping
  flap_window: 5m
  max_devices: 5000000 # a new device beyond this is served, but left out of presence

# What is expected of which devices; see docs/rules.md. SIGHUP reloads them.
rules:
  #- client_id: "site-a/*"
  #  group: site-a
  #- username: meters
  #  publish_every: 1m
  #  topic: readings/#
  #- client_id: "door-*"
  #  wake_every: 1h

# A CSV file of the devices that there should be; see docs/inventory.md. SIGHUP reloads it.
#inventory: devices.csv

# Locks over HTTP and on $keepwatch/locks/; see docs/locks.md.
locks:
  enabled: true

limits:
  max_packet_size: 16MiB
  max_connections: 250000
  max_client_id_length: 1024
  max_handshakes: 20000 # sockets that have yet to send CONNECT
  handshake_timeout: 10s
  write_timeout: 20s # for a client that has stopped reading
  max_subscriptions: 100000 # of one client
  max_topic_levels: 200

  # What one MQTT session, online or not, has yet to be sent or to acknowledge,
  # and what all of them have together.
  max_queued_messages: 100000
  max_queued_bytes: 256MiB
  max_total_queued_bytes: 1GiB

  # Publishers are slowed once this many messages wait for a connected client.
  # The default, and the most, is half of max_queued_messages.
  #max_pending_writes: 1000

  max_retained_messages: 1000000
  max_retained_bytes: 512MiB

  # Delete a persistent session that is unused for this long. The default is never.
  #max_session_expiry: 30d
  max_sessions: 1000000

# Who is told when devices or the broker are in trouble. Try it with
# "keepwatch alerts test". A URL or secret can also be in a file or a variable:
# add _file or _variable to its key.
#alerts:
#  - name: on-call
#    for: 2m # what recovers sooner is never told
#    kinds: [offline, incident, broker]
#    group: site-* # also client_id, and labels of the inventory
#    notify: ntfy://ntfy.example.com/keepwatch # or slack, telegram, teams, smtp...
#    alertmanager: http://127.0.0.1:9093
#    webhook: https://example.com/hook

# A URL that is called while all is well, so that someone notices when it is not.
heartbeat:
  #url: "" # or KEEPWATCH_HEARTBEAT_URL
  #url_file: heartbeat.url
  every: 1m

# The dashboard, the API, /healthz and /metrics. Beyond loopback it needs a token.
http:
  address: 127.0.0.1:8183

  # Where people reach the dashboard. Alerts then link to it.
  #public_url: https://keepwatch.example.com

  # With any token, every caller needs one. Make one with "openssl rand -hex 32".
  #tokens:
  #  - name: prometheus
  #    role: read-only # or locks, or admin, who may also kick, forget and revoke
  #    secret_file: prometheus.token # or secret_variable, or secret

  # An admin's secret. Its variable, KEEPWATCH_HTTP_ADMIN_TOKEN, suits containers.
  #admin_token: ""

  #tls:
  #  cert_file: server.crt
  #  key_file: server.key
  #  client_ca_file: clients.crt # without it, none is asked for
  #  client_certificate: required # or optional

log:
  level: warn # debug, info, warn or error
  format: text # or json
