openapi: 3.1.0
info:
  title: keepwatch
  version: "1"
  description: >
    Which devices are alive, and why one is not. Fields have the names of the audit's columns, and every time is UTC.
    A client id is always a parameter or a field, never a part of the path. An unknown parameter or field is an error.
servers:
  - url: /api/v1
security:
  - token: []
  - {} # on loopback, when the broker has no tokens

paths:
  /status:
    get:
      operationId: getStatus
      summary: This broker's name, counts by state, and the audit's lag
      x-role: read-only
      responses:
        "200": {description: OK, content: {application/json: {schema: {$ref: "#/components/schemas/Status"}}}}
        default: {$ref: "#/components/responses/Error"}
  /devices:
    get:
      operationId: listDevices
      summary: Devices, problems first and then by client id
      x-role: read-only
      parameters:
        - {name: search, in: query, schema: {type: string}, description: "A part of the client id or of the name, in any case"}
        - {name: state, in: query, schema: {$ref: "#/components/schemas/State"}, description: "Only this state"}
        - {name: problems, in: query, schema: {type: boolean}, description: "Only problems"}
        - {name: unlisted, in: query, schema: {type: boolean}, description: "Only those that are not in the inventory"}
        - {name: ungrouped, in: query, schema: {type: boolean}, description: "Only those that are in no group"}
        - {name: gateway, in: query, schema: {type: string}, description: "Only the children of this gateway"}
        - {$ref: "#/components/parameters/group"}
        - {$ref: "#/components/parameters/cursor"}
        - {$ref: "#/components/parameters/limit"}
      responses:
        "200": {description: OK, content: {application/json: {schema: {$ref: "#/components/schemas/DevicePage"}}}}
        default: {$ref: "#/components/responses/Error"}
  /device:
    get:
      operationId: getDevice
      summary: One device
      x-role: read-only
      parameters:
        - {$ref: "#/components/parameters/client"}
      responses:
        "200": {description: OK, content: {application/json: {schema: {$ref: "#/components/schemas/Device"}}}}
        default: {$ref: "#/components/responses/Error"}
  /groups:
    get:
      operationId: listGroups
      summary: Each group's devices by state, most problems first
      x-role: read-only
      responses:
        "200": {description: OK, content: {application/json: {schema: {$ref: "#/components/schemas/Groups"}}}}
        default: {$ref: "#/components/responses/Error"}
  /why:
    get:
      operationId: getWhy
      summary: A client's state in plain sentences, and its latest sessions
      x-role: read-only
      parameters:
        - {$ref: "#/components/parameters/client"}
        - {name: tz, in: query, schema: {type: string}, description: "The time zone of the sentences, such as Europe/Berlin; UTC by default"}
        - {name: utc_offset, in: query, schema: {type: integer, minimum: -720, maximum: 840}, description: "In place of tz: minutes east of UTC, all year"}
        - {name: at, in: query, schema: {type: string}, description: "Explain this past time, given like since, instead of now"}
      responses:
        "200": {description: OK, content: {application/json: {schema: {$ref: "#/components/schemas/Why"}}}}
        default: {$ref: "#/components/responses/Error"}
  /sessions:
    get:
      operationId: listSessions
      summary: Sessions that were open in the window, newest first
      x-role: read-only
      parameters:
        - {$ref: "#/components/parameters/onlyClient"}
        - {name: reason, in: query, schema: {$ref: "#/components/schemas/EndReason"}, description: "Only this end"}
        - {name: open, in: query, schema: {type: boolean}, description: "Only those that have not ended"}
        - {$ref: "#/components/parameters/since"}
        - {$ref: "#/components/parameters/until"}
        - {$ref: "#/components/parameters/cursor"}
        - {$ref: "#/components/parameters/limit"}
        - {$ref: "#/components/parameters/group"}
      responses:
        "200": {description: OK, content: {application/json: {schema: {$ref: "#/components/schemas/SessionPage"}}}}
        default: {$ref: "#/components/responses/Error"}
  /timeouts:
    get:
      operationId: listTimeouts
      summary: Timeouts, newest first
      x-role: read-only
      parameters:
        - {$ref: "#/components/parameters/onlyClient"}
        - {name: kind, in: query, schema: {$ref: "#/components/schemas/TimeoutKind"}, description: "Only this kind"}
        - {$ref: "#/components/parameters/since"}
        - {$ref: "#/components/parameters/until"}
        - {$ref: "#/components/parameters/cursor"}
        - {$ref: "#/components/parameters/limit"}
        - {$ref: "#/components/parameters/group"}
      responses:
        "200": {description: OK, content: {application/json: {schema: {$ref: "#/components/schemas/TimeoutPage"}}}}
        default: {$ref: "#/components/responses/Error"}
  /timeout-counts:
    get:
      operationId: countTimeouts
      summary: Timeouts over time, by default in the last 24 hours
      x-role: read-only
      parameters:
        - {name: step, in: query, schema: {type: string, default: 1h}, description: "At least 1s, and at most 2,000 in the window"}
        - {$ref: "#/components/parameters/since"}
        - {$ref: "#/components/parameters/until"}
      responses:
        "200": {description: OK, content: {application/json: {schema: {$ref: "#/components/schemas/TimeoutCounts"}}}}
        default: {$ref: "#/components/responses/Error"}
  /timelines:
    get:
      operationId: getTimelines
      summary: What devices were doing, by default in the last 24 hours
      x-role: read-only
      parameters:
        - {name: client_id, in: query, required: true, schema: {type: array, items: {type: string}, maxItems: 50}, description: "Once for each"}
        - {$ref: "#/components/parameters/since"}
        - {$ref: "#/components/parameters/until"}
      responses:
        "200": {description: OK, content: {application/json: {schema: {$ref: "#/components/schemas/Timelines"}}}}
        default: {$ref: "#/components/responses/Error"}
  /uptime:
    get:
      operationId: getUptime
      summary: One device's uptime, by default over the last 7 days
      x-role: read-only
      parameters:
        - {$ref: "#/components/parameters/client"}
        - {$ref: "#/components/parameters/since"}
        - {$ref: "#/components/parameters/until"}
        - {$ref: "#/components/parameters/month"}
        - {$ref: "#/components/parameters/tz"}
      responses:
        "200": {description: OK, content: {application/json: {schema: {$ref: "#/components/schemas/Uptime"}}}}
        default: {$ref: "#/components/responses/Error"}
  /fleet-uptime:
    get:
      operationId: getFleetUptime
      summary: The fleet's uptime, worst devices first, by default over the last 7 days
      x-role: read-only
      parameters:
        - {$ref: "#/components/parameters/group"}
        - {$ref: "#/components/parameters/since"}
        - {$ref: "#/components/parameters/until"}
        - {$ref: "#/components/parameters/month"}
        - {$ref: "#/components/parameters/tz"}
        - {$ref: "#/components/parameters/cursor"}
        - {$ref: "#/components/parameters/limit"}
      responses:
        "200": {description: OK, content: {application/json: {schema: {$ref: "#/components/schemas/FleetUptime"}}}}
        default: {$ref: "#/components/responses/Error"}
  /group-uptime:
    get:
      operationId: getGroupUptime
      summary: Each group's uptime, by name, and their total, by default over the last 7 days
      x-role: read-only
      parameters:
        - {$ref: "#/components/parameters/group"}
        - {$ref: "#/components/parameters/since"}
        - {$ref: "#/components/parameters/until"}
        - {$ref: "#/components/parameters/month"}
        - {$ref: "#/components/parameters/tz"}
        - {name: format, in: query, schema: {type: string, enum: [json, csv]}, description: "CSV is not paged, and ends with the total"}
        - {$ref: "#/components/parameters/cursor"}
        - {$ref: "#/components/parameters/limit"}
      responses:
        "200":
          description: OK
          content:
            application/json: {schema: {$ref: "#/components/schemas/GroupUptimePage"}}
            text/csv: {schema: {type: string}}
        default: {$ref: "#/components/responses/Error"}
  /incidents:
    get:
      operationId: listIncidents
      summary: Incidents that were open in a window, by default the last 24 hours; open ones first
      x-role: read-only
      parameters:
        - {$ref: "#/components/parameters/since"}
        - {$ref: "#/components/parameters/until"}
        - {$ref: "#/components/parameters/cursor"}
        - {$ref: "#/components/parameters/limit"}
        - {$ref: "#/components/parameters/group"}
        - {name: open, in: query, schema: {type: boolean}, description: "Only open ones, most missing first"}
      responses:
        "200": {description: OK, content: {application/json: {schema: {$ref: "#/components/schemas/IncidentPage"}}}}
        default: {$ref: "#/components/responses/Error"}
  /refusals:
    get:
      operationId: listRefusals
      summary: Refused connections whose time reaches into the window, newest first
      x-role: read-only
      parameters:
        - {$ref: "#/components/parameters/onlyClient"}
        - {name: username, in: query, schema: {type: string}, description: "Only those that gave this user name"}
        - {name: address, in: query, schema: {type: string}, description: "Only those from this IP address"}
        - {name: reason, in: query, schema: {$ref: "#/components/schemas/RefusalReason"}, description: "Only this reason"}
        - {$ref: "#/components/parameters/since"}
        - {$ref: "#/components/parameters/until"}
        - {$ref: "#/components/parameters/cursor"}
        - {$ref: "#/components/parameters/limit"}
      responses:
        "200": {description: OK, content: {application/json: {schema: {$ref: "#/components/schemas/RefusalPage"}}}}
        default: {$ref: "#/components/responses/Error"}
  /alerts:
    get:
      operationId: listAlerts
      summary: Alerts that were open at some time in the window, with their deliveries, newest first
      x-role: read-only
      parameters:
        - {name: id, in: query, schema: {type: integer}, description: "Only this alert"}
        - {name: open, in: query, schema: {type: boolean}, description: "Only those that are not resolved"}
        - {name: undelivered, in: query, schema: {type: boolean}, description: "Only those with a pending delivery"}
        - {$ref: "#/components/parameters/onlyClient"}
        - {name: group, in: query, schema: {type: string}, description: "Only those of this group"}
        - {name: name, in: query, schema: {type: string}, description: "Only those of this entry"}
        - {name: kind, in: query, schema: {$ref: "#/components/schemas/AlertKind"}, description: "Only this kind"}
        - {$ref: "#/components/parameters/since"}
        - {$ref: "#/components/parameters/until"}
        - {$ref: "#/components/parameters/cursor"}
        - {$ref: "#/components/parameters/limit"}
      responses:
        "200": {description: OK, content: {application/json: {schema: {$ref: "#/components/schemas/AlertPage"}}}}
        default: {$ref: "#/components/responses/Error"}
  /denials:
    get:
      operationId: listDenials
      summary: Publishes that the ACL denied, newest first
      x-role: read-only
      parameters:
        - {$ref: "#/components/parameters/onlyClient"}
        - {$ref: "#/components/parameters/since"}
        - {$ref: "#/components/parameters/until"}
        - {$ref: "#/components/parameters/cursor"}
        - {$ref: "#/components/parameters/limit"}
      responses:
        "200": {description: OK, content: {application/json: {schema: {$ref: "#/components/schemas/DenialPage"}}}}
        default: {$ref: "#/components/responses/Error"}
  /actions:
    get:
      operationId: listActions
      summary: What operators did, newest first
      x-role: read-only
      parameters:
        - {$ref: "#/components/parameters/onlyClient"}
        - {name: target, in: query, schema: {type: string}, description: "Only what was done to the client, lock or incident of this name"}
        - {name: actor, in: query, schema: {type: string}, description: "Only what this actor did"}
        - {name: action, in: query, schema: {$ref: "#/components/schemas/ActionKind"}, description: "Only this action"}
        - {$ref: "#/components/parameters/since"}
        - {$ref: "#/components/parameters/until"}
        - {$ref: "#/components/parameters/cursor"}
        - {$ref: "#/components/parameters/limit"}
      responses:
        "200": {description: OK, content: {application/json: {schema: {$ref: "#/components/schemas/ActionPage"}}}}
        default: {$ref: "#/components/responses/Error"}
  /advice:
    get:
      operationId: listAdvice
      summary: Keepalives that are set wrongly, the most harmful first
      x-role: read-only
      parameters:
        - {$ref: "#/components/parameters/group"}
        - {$ref: "#/components/parameters/since"}
        - {$ref: "#/components/parameters/until"}
        - {$ref: "#/components/parameters/cursor"}
        - {$ref: "#/components/parameters/limit"}
      responses:
        "200": {description: OK, content: {application/json: {schema: {$ref: "#/components/schemas/AdvicePage"}}}}
        default: {$ref: "#/components/responses/Error"}
  /incident:
    get:
      operationId: getIncident
      summary: One incident
      x-role: read-only
      parameters:
        - {name: id, in: query, required: true, schema: {type: string}, description: "The incident's id"}
      responses:
        "200": {description: OK, content: {application/json: {schema: {$ref: "#/components/schemas/Incident"}}}}
        default: {$ref: "#/components/responses/Error"}
  /incident-devices:
    get:
      operationId: listIncidentDevices
      summary: An incident's devices, and what became of each
      x-role: read-only
      parameters:
        - {name: id, in: query, required: true, schema: {type: string}, description: "The incident's id"}
        - {name: fate, in: query, schema: {type: string, enum: [missing, forgotten, returned]}, description: "Only these"}
        - {$ref: "#/components/parameters/cursor"}
        - {$ref: "#/components/parameters/limit"}
      responses:
        "200": {description: OK, content: {application/json: {schema: {$ref: "#/components/schemas/IncidentDevicePage"}}}}
        default: {$ref: "#/components/responses/Error"}
  /events:
    get:
      operationId: streamEvents
      summary: Server-sent events, from now on
      description: >
        The data of connected and ended is a Session, of timed_out a Timeout, and of presence a Device. That of
        refused is a Refusal, and of denied a Denial; each comes again as its count grows. That of
        stalled is {ended_at, duration_ms}, and of forgotten {client_id, seq}. A client that falls 1 MiB behind
        gets missed, with {count}, in place of the events that did not fit. Of the other brokers on a shared audit,
        only presence, forgotten and alert are sent. The data of alert is an Alert that has fired or been resolved.
      x-role: read-only
      parameters:
        - {$ref: "#/components/parameters/onlyClient"}
        - {name: types, in: query, schema: {type: string}, description: "Only these events, with commas between"}
      responses:
        "200": {description: OK, content: {text/event-stream: {schema: {type: string}}}}
        default: {$ref: "#/components/responses/Error"}
  /openapi.yaml:
    get:
      operationId: getSpec
      summary: This file
      x-role: read-only
      responses:
        "200": {description: OK, content: {application/yaml: {schema: {type: string}}}}
        default: {$ref: "#/components/responses/Error"}
  /kick:
    post:
      operationId: kick
      summary: End a client's session on whichever broker has it, and publish its will
      x-role: admin
      requestBody: {required: true, content: {application/json: {schema: {$ref: "#/components/schemas/Target"}}}}
      responses:
        "204": {description: Done}
        default: {$ref: "#/components/responses/Error"}
  /forget:
    post:
      operationId: forget
      summary: Take a device that is not connected out of presence
      x-role: admin
      requestBody: {required: true, content: {application/json: {schema: {$ref: "#/components/schemas/Target"}}}}
      responses:
        "204": {description: Done}
        default: {$ref: "#/components/responses/Error"}
  /forget-all:
    post:
      operationId: forgetAll
      summary: Take the devices that meet a selection out of presence, but for connected and listed ones
      x-role: admin
      requestBody: {required: true, content: {application/json: {schema: {$ref: "#/components/schemas/Selection"}}}}
      responses:
        "200": {description: What became of them, content: {application/json: {schema: {$ref: "#/components/schemas/ForgetResult"}}}}
        default: {$ref: "#/components/responses/Error"}
  /close-incident:
    post:
      operationId: closeIncident
      summary: End an incident whose devices are not all back
      x-role: admin
      requestBody: {required: true, content: {application/json: {schema: {$ref: "#/components/schemas/IncidentTarget"}}}}
      responses:
        "204": {description: Done}
        default: {$ref: "#/components/responses/Error"}
  /set-timeout:
    post:
      operationId: setTimeout
      summary: Change the silence that ends a client's present session; 409 with its node if another broker has it
      x-role: admin
      requestBody: {required: true, content: {application/json: {schema: {$ref: "#/components/schemas/TimeoutChange"}}}}
      responses:
        "204": {description: Done}
        default: {$ref: "#/components/responses/Error"}
  /mutes:
    get:
      operationId: listMutes
      summary: The mutes that are active or scheduled, newest first
      x-role: read-only
      parameters:
        - {name: client_id, in: query, schema: {type: string}, description: "Only this device's own"}
        - {name: group, in: query, schema: {type: string}, description: "Only this group's own"}
        - {name: covering, in: query, schema: {type: string}, description: "Only those that cover the device with this client id"}
        - {name: all, in: query, schema: {type: boolean}, description: "Also those that have ended"}
        - {$ref: "#/components/parameters/cursor"}
        - {$ref: "#/components/parameters/limit"}
      responses:
        "200": {description: OK, content: {application/json: {schema: {$ref: "#/components/schemas/MutePage"}}}}
        default: {$ref: "#/components/responses/Error"}
  /mute:
    post:
      operationId: mute
      summary: Hold back the alerts about a device, a group or everything
      x-role: admin
      requestBody: {required: true, content: {application/json: {schema: {$ref: "#/components/schemas/MuteRequest"}}}}
      responses:
        "200": {description: It is in the audit, content: {application/json: {schema: {$ref: "#/components/schemas/Mute"}}}}
        default: {$ref: "#/components/responses/Error"}
  /unmute:
    post:
      operationId: unmute
      summary: End one mute, or a target's own, whether active or scheduled
      x-role: admin
      requestBody: {required: true, content: {application/json: {schema: {$ref: "#/components/schemas/UnmuteRequest"}}}}
      responses:
        "200": {description: Those that were ended, content: {application/json: {schema: {$ref: "#/components/schemas/MuteList"}}}}
        default: {$ref: "#/components/responses/Error"}
  /locks:
    get:
      operationId: listLocks
      summary: Held locks and who waits for them, by name
      x-role: read-only, locks
      parameters:
        - {name: prefix, in: query, schema: {type: string}, description: "Only names that start with this"}
        - {$ref: "#/components/parameters/cursor"}
        - {$ref: "#/components/parameters/limit"}
      responses:
        "200": {description: OK, content: {application/json: {schema: {$ref: "#/components/schemas/LockPage"}}}}
        default: {$ref: "#/components/responses/Error"}
  /locks/{name}/acquire:
    post:
      operationId: acquireLock
      summary: Take a lock, or get 409 with its holder
      x-role: locks
      parameters:
        - {$ref: "#/components/parameters/lockName"}
      requestBody: {required: true, content: {application/json: {schema: {$ref: "#/components/schemas/Acquire"}}}}
      responses:
        "200": {description: OK, content: {application/json: {schema: {$ref: "#/components/schemas/Grant"}}}}
        default: {$ref: "#/components/responses/Error"}
  /locks/{name}/renew:
    post:
      operationId: renewLock
      summary: Send a heartbeat; 410 if the lock is lost, 409 if it is another's
      x-role: locks
      parameters:
        - {$ref: "#/components/parameters/lockName"}
      requestBody: {required: true, content: {application/json: {schema: {$ref: "#/components/schemas/Claim"}}}}
      responses:
        "200": {description: OK, content: {application/json: {schema: {$ref: "#/components/schemas/Grant"}}}}
        default: {$ref: "#/components/responses/Error"}
  /locks/{name}/release:
    post:
      operationId: releaseLock
      summary: Give a lock up; refused as renew is
      x-role: locks
      parameters:
        - {$ref: "#/components/parameters/lockName"}
      requestBody: {required: true, content: {application/json: {schema: {$ref: "#/components/schemas/Claim"}}}}
      responses:
        "204": {description: Done}
        default: {$ref: "#/components/responses/Error"}
  /locks/{name}/revoke:
    post:
      operationId: revokeLock
      summary: End whatever grant a name has, and return it; 404 if it is free
      x-role: admin
      parameters:
        - {$ref: "#/components/parameters/lockName"}
      responses:
        "200": {description: OK, content: {application/json: {schema: {$ref: "#/components/schemas/Grant"}}}}
        default: {$ref: "#/components/responses/Error"}

components:
  securitySchemes:
    token: {type: http, scheme: bearer, description: "An operation needs a role in its x-role, or admin."}

  parameters:
    month: {name: month, in: query, schema: {type: string}, description: "In place of since and until: a month such as 2027-01, or last, or this"}
    tz: {name: tz, in: query, schema: {type: string}, description: "The time zone of month, such as Europe/Berlin; UTC by default"}
    client: {name: client_id, in: query, required: true, schema: {type: string}, description: "A client id, or a name in the inventory"}
    lockName: {name: name, in: path, required: true, schema: {type: string}, description: "Up to 256 bytes, without + or #. A slash is %2F."}
    onlyClient: {name: client_id, in: query, schema: {type: string}, description: "Only this client id or, except in events, this name"}
    group: {name: group, in: query, schema: {type: string}, description: "Only this group"}
    since: {name: since, in: query, schema: {type: string}, description: "How long ago (90m, 7d), a date, or RFC 3339"}
    until: {name: until, in: query, schema: {type: string}, description: "Like since, and exclusive"}
    cursor: {name: cursor, in: query, schema: {type: string}, description: "The next of the previous page"}
    limit: {name: limit, in: query, schema: {type: integer, minimum: 1, maximum: 1000, default: 100}, description: "A page also ends at 1 MiB"}

  responses:
    Error: {description: Refused or failed, content: {application/json: {schema: {$ref: "#/components/schemas/Error"}}}}

  schemas:
    State: {type: string, enum: [online, stale, sleeping, overdue, offline, never_seen]}
    EndReason:
      type: [string, "null"]
      enum: [timeout, disconnect, connection_lost, taken_over, kicked, protocol_error, slow_consumer, shutdown, broker_crash, restore, gateway, null]
    TimeoutKind: {type: string, enum: [keepalive, data, wake]}
    RefusalReason: {type: string, enum: [password, certificate, tls, client_id, protocol, proxy, limit, timeout, hook]}
    ActionKind: {type: string, enum: [kick, forget, set_timeout, revoke, close_incident, mute, unmute]}
    Refusal:
      type: object
      required: [id, client_id, username, remote_addr, listener, reason, detail, first_at, last_at, count, mixed, node, name]
      properties:
        id: {type: [integer, "null"], description: "Null in an event"}
        client_id: {type: string, description: "Empty if it is not known"}
        username: {type: string}
        remote_addr: {type: string, description: "Of the latest"}
        listener: {type: string}
        reason: {$ref: "#/components/schemas/RefusalReason"}
        detail: {type: string}
        first_at: {type: string, format: date-time}
        last_at: {type: string, format: date-time}
        count: {type: integer}
        mixed: {type: boolean, description: "It counts those for which a storm left no rows"}
        node: {type: string}
        name: {type: [string, "null"], description: "What the inventory calls the device now"}
    Denial:
      type: object
      required: [id, client_id, username, remote_addr, topic, first_at, last_at, count, mixed, node, name]
      properties:
        id: {type: [integer, "null"], description: "Null in an event"}
        client_id: {type: string}
        username: {type: string}
        remote_addr: {type: string}
        topic: {type: string}
        first_at: {type: string, format: date-time}
        last_at: {type: string, format: date-time}
        count: {type: integer}
        mixed: {type: boolean}
        node: {type: string}
        name: {type: [string, "null"], description: "What the inventory calls the device now"}
    Action:
      type: object
      required: [id, acted_at, actor, remote_addr, action, target_kind, target, detail, node]
      properties:
        id: {type: integer}
        acted_at: {type: string, format: date-time}
        actor: {type: string}
        remote_addr: {type: string}
        action: {$ref: "#/components/schemas/ActionKind"}
        target_kind: {type: string, enum: [client, lock, incident, group, all]}
        target: {type: string}
        detail: {type: string}
        node: {type: string}
    AlertKind: {type: string, enum: [offline, stale, overdue, never_seen, flapping, id_conflict, refused, incident, broker]}
    Alert:
      type: object
      required: [id, fired_at, resolved_at, name, kind, group_name, client_id, count, devices, began_at, text, resolved_text, link, node, delivery, deliveries]
      properties:
        id: {type: integer}
        fired_at: {type: string, format: date-time}
        resolved_at: {type: [string, "null"], format: date-time, description: "Null while it is open"}
        name: {type: string, description: "Of the entry that selected it"}
        kind: {$ref: "#/components/schemas/AlertKind"}
        group_name: {type: [string, "null"]}
        client_id: {type: [string, "null"], description: "Null unless it is about one device or gateway"}
        count: {type: integer, description: "Of its devices"}
        devices: {type: array, items: {type: string}}
        began_at: {type: [string, "null"], format: date-time, description: "When the problem began"}
        text: {type: string}
        resolved_text: {type: [string, "null"]}
        link: {type: [string, "null"], description: "To the dashboard"}
        node: {type: string, description: "The broker that fired it"}
        delivery: {type: [string, "null"], description: "The deliveries in one line; null if there are none"}
        deliveries: {type: array, items: {$ref: "#/components/schemas/Delivery"}}
    Delivery:
      type: object
      required: [receiver, event, state, attempts, tried_at, error]
      properties:
        receiver: {type: string, description: "Such as webhook or slack"}
        event: {type: string, enum: [firing, resolved]}
        state: {type: string, enum: [pending, delivered, dropped]}
        attempts: {type: integer}
        tried_at: {type: [string, "null"], format: date-time, description: "Of the latest attempt"}
        error: {type: [string, "null"], description: "Why that failed, or why the message was dropped"}
    AlertPage:
      type: object
      required: [items, next]
      properties:
        items: {type: array, items: {$ref: "#/components/schemas/Alert"}}
        next: {type: [string, "null"]}
    Mute:
      type: object
      required: [id, scope, client_id, children, group_name, state, starts_at, ends_at, reason, created_at, muted_by, unmuted_by]
      properties:
        id: {type: integer}
        scope: {type: string, enum: [device, group, all]}
        client_id: {type: [string, "null"]}
        children: {type: boolean, description: "The device is a gateway, so the ids that start with its own and a slash are covered too"}
        group_name: {type: [string, "null"]}
        state: {type: string, enum: [scheduled, active, ended]}
        starts_at: {type: string, format: date-time}
        ends_at: {type: string, format: date-time, description: "Equal to starts_at if it was unmuted before it began"}
        reason: {type: string}
        created_at: {type: string, format: date-time}
        muted_by: {type: string}
        unmuted_by: {type: [string, "null"]}
    MutePage:
      type: object
      required: [items, next]
      properties:
        items: {type: array, items: {$ref: "#/components/schemas/Mute"}}
        next: {type: [string, "null"]}
    MuteList:
      type: object
      required: [items]
      properties:
        items: {type: array, items: {$ref: "#/components/schemas/Mute"}}
    MuteRequest:
      type: object
      description: Give one of client_id, group and all, and one of for_ms and until.
      properties:
        client_id: {type: string, description: "Or a name in the inventory"}
        group: {type: string}
        all: {type: boolean}
        from: {type: string, format: date-time, description: "The default is now. It cannot be in the past"}
        for_ms: {type: integer, description: "At most 366 days, or 7 days for all"}
        until: {type: string, format: date-time}
        reason: {type: string, description: "At most 200 bytes"}
    UnmuteRequest:
      type: object
      description: Give one of these.
      properties:
        id: {type: integer, description: "Of a mute"}
        client_id: {type: string, description: "Or a name in the inventory"}
        group: {type: string}
        all: {type: boolean, description: "The mutes that cover everything, and no others"}
    RefusalPage:
      type: object
      required: [items, next]
      properties:
        items: {type: array, items: {$ref: "#/components/schemas/Refusal"}}
        next: {type: [string, "null"]}
    DenialPage:
      type: object
      required: [items, next]
      properties:
        items: {type: array, items: {$ref: "#/components/schemas/Denial"}}
        next: {type: [string, "null"]}
    ActionPage:
      type: object
      required: [items, next]
      properties:
        items: {type: array, items: {$ref: "#/components/schemas/Action"}}
        next: {type: [string, "null"]}
    Advice:
      type: object
      required: [kind, group_name, client_id, devices, keepalive_s, suggested_keepalive_s, timeout_ms, idle_ms,
        longest_gap_ms, sessions, sessions_examined, client_ids, evidence, remedy, name]
      properties:
        kind: {type: string, enum: [idle_cut, idle_drop, late_ping, unseen_death]}
        group_name: {type: [string, "null"]}
        client_id: {type: [string, "null"], description: "Null if the finding is the group's"}
        devices: {type: integer}
        keepalive_s: {type: integer}
        suggested_keepalive_s: {type: integer}
        timeout_ms: {type: [integer, "null"]}
        idle_ms: {type: [integer, "null"], description: "The median silence at the end of sessions that were cut or dropped"}
        longest_gap_ms: {type: integer}
        sessions: {type: integer, description: "Those that show it"}
        sessions_examined: {type: integer}
        client_ids: {type: array, items: {type: string}, description: "At most 100"}
        evidence: {type: string}
        remedy: {type: string}
        name: {type: [string, "null"], description: "What the inventory calls the device now"}
    AdvicePage:
      type: object
      required: [items, next]
      properties:
        items: {type: array, items: {$ref: "#/components/schemas/Advice"}}
        next: {type: [string, "null"]}
    IncidentDevice:
      type: object
      required: [client_id, fate, last_seen_at, fate_at, session_id, name]
      properties:
        client_id: {type: string}
        fate: {type: string, enum: [missing, forgotten, returned]}
        last_seen_at: {type: string, format: date-time}
        fate_at: {type: [string, "null"], format: date-time}
        session_id: {type: integer}
        name: {type: [string, "null"], description: "What the inventory calls the device now"}
    IncidentDevicePage:
      type: object
      required: [items, next]
      properties:
        items: {type: array, items: {$ref: "#/components/schemas/IncidentDevice"}}
        next: {type: [string, "null"]}
    IncidentTarget:
      type: object
      required: [id]
      properties:
        id: {type: string}
    Error:
      type: object
      required: [error]
      properties:
        error: {$ref: "#/components/schemas/Fault"}
    Fault:
      type: object
      required: [code, message]
      properties:
        code: {type: string, enum: [bad_request, unauthorized, forbidden, cross_origin, not_local, not_found, unknown_device,
          method_not_allowed, not_connected, still_connected, in_inventory, other_broker, too_large, internal, no_audit, busy, too_slow,
          no_locks, held, not_holder, lost, not_held, limit, unavailable, unknown_group, unknown_incident, incident_ended,
          bad_mute, not_muted, too_many_mutes]}
        message: {type: string}
        near: {type: array, items: {type: string}, description: "Known ids or groups that resemble an unknown one, or the ids that share a name"}
        node: {type: string, description: "The other broker, which has the client"}
        holder: {$ref: "#/components/schemas/Grant"}
    Target:
      type: object
      required: [client_id]
      properties:
        client_id: {type: string}
    Selection:
      type: object
      description: Needs one of the first three, and picks the devices that meet all that it has
      properties:
        pattern: {type: string, description: "For their ids; * is any run of characters"}
        group: {type: string}
        older_than_ms: {type: integer, description: "How long they have not been heard"}
        dry_run: {type: boolean, description: "Only say what would happen"}
    ForgetResult:
      type: object
      required: [forgotten, client_ids, connected, listed]
      properties:
        forgotten: {type: integer}
        client_ids: {type: array, items: {type: string}, description: "The first of those, up to 1000"}
        connected: {type: integer, description: "Kept, since they are connected"}
        listed: {type: integer, description: "Kept, since the inventory lists them"}
    TimeoutChange:
      type: object
      required: [client_id, timeout_ms]
      properties:
        client_id: {type: string}
        timeout_ms: {type: integer, description: "From when the client was last heard, or 0 for unlimited"}
    Status:
      type: object
      required: [now, node, shared, mqtt_address, sessions, devices, audit, persistence, alerts, caller]
      properties:
        now: {type: string, format: date-time}
        node: {type: [string, "null"], description: "This broker's name in the audit"}
        shared: {type: boolean, description: "The audit is on PostgreSQL, where other brokers can share it"}
        mqtt_address: {type: [string, "null"], description: "Where this broker takes plain MQTT"}
        sessions: {type: integer, description: "Open now, on this broker"}
        devices: {description: "Of all brokers", oneOf: [{$ref: "#/components/schemas/Counts"}, {type: "null"}]}
        audit: {oneOf: [{$ref: "#/components/schemas/Audit"}, {type: "null"}]}
        persistence: {description: "Null if no MQTT state is kept", oneOf: [{$ref: "#/components/schemas/Persistence"}, {type: "null"}]}
        alerts: {description: "Null if the program has no alerter", oneOf: [{$ref: "#/components/schemas/AlertHealth"}, {type: "null"}]}
        caller: {$ref: "#/components/schemas/Caller"}
    Counts:
      type: object
      required: [online, stale, sleeping, overdue, offline, never_seen]
      properties:
        online: {type: integer}
        stale: {type: integer}
        sleeping: {type: integer}
        overdue: {type: integer}
        offline: {type: integer}
        never_seen: {type: integer}
    Groups:
      type: object
      required: [items]
      properties:
        items: {type: array, items: {$ref: "#/components/schemas/Group"}}
    Group:
      type: object
      required: [group_name, devices, problems, online, stale, sleeping, overdue, offline, never_seen, worst_state]
      properties:
        group_name: {type: [string, "null"], description: "Null for the devices that are in none"}
        devices: {type: integer}
        problems: {type: integer}
        online: {type: integer}
        stale: {type: integer}
        sleeping: {type: integer}
        overdue: {type: integer}
        offline: {type: integer}
        never_seen: {type: integer}
        worst_state: {type: [string, "null"], description: "The gravest state of a device that is a problem: offline, then overdue, stale, never_seen, online and sleeping. Null without problems"}
    Audit:
      type: object
      required: [queued, lag_ms, lost_records, error]
      properties:
        queued: {type: integer, description: "Records not yet written"}
        lag_ms: {type: integer, description: "How long the oldest has waited"}
        lost_records: {type: integer}
        error: {type: [string, "null"], description: "Of the last write"}
    Persistence:
      type: object
      required: [error]
      properties:
        error: {type: [string, "null"], description: "Why MQTT state cannot be saved"}
    AlertHealth:
      type: object
      required: [sender, receivers, heartbeat_error]
      properties:
        sender: {type: boolean, description: "This broker is the one that sends"}
        receivers: {type: array, items: {$ref: "#/components/schemas/ReceiverHealth"}}
        heartbeat_error: {type: [string, "null"], description: "Of the last call"}
    ReceiverHealth:
      type: object
      required: [name, receiver, pending, failing_since, error]
      properties:
        name: {type: string, description: "Of its entry"}
        receiver: {type: string}
        pending: {type: integer, description: "Messages that wait for it"}
        failing_since: {type: [string, "null"], format: date-time}
        error: {type: [string, "null"], description: "Null unless it is failing"}
    Caller:
      type: object
      required: [name, role]
      properties:
        name: {type: string, description: "Of the token, or empty"}
        role: {type: string}
    Device:
      type: object
      description: A device that was never seen has null for all that comes from a session.
      required: [client_id, state, reason, since_at, last_seen_at, group_name, problem, flapping, rival_addr,
        remote_addr, username, session_id, seq, node, name, gateway, labels]
      properties:
        client_id: {type: string}
        state: {$ref: "#/components/schemas/State"}
        reason: {$ref: "#/components/schemas/EndReason"}
        since_at: {type: string, format: date-time}
        last_seen_at: {type: [string, "null"], format: date-time, description: "Or later, while it is connected to another broker"}
        group_name: {type: [string, "null"]}
        problem: {type: boolean}
        flapping: {type: boolean}
        rival_addr: {type: [string, "null"], description: "The other peer, while two fight over the id"}
        remote_addr: {type: [string, "null"]}
        username: {type: [string, "null"]}
        session_id: {type: [integer, "null"]}
        seq: {type: integer, description: "Rises with every change"}
        node: {type: [string, "null"], description: "The broker of its latest session"}
        name: {type: [string, "null"], description: "What the inventory calls the device now"}
        gateway: {type: [string, "null"], description: "The device that it is a child of"}
        labels: {type: [object, "null"], additionalProperties: {type: string}, description: "From the inventory; null in an event"}
    Session:
      type: object
      required: [id, client_id, username, remote_addr, listener, protocol, keepalive_s, timeout_ms, connected_at,
        last_seen_at, expires_at, ended_at, duration_ms, end_reason, node, name, mqtt_client_id]
      properties:
        id: {type: integer}
        client_id: {type: string}
        username: {type: string}
        remote_addr: {type: string}
        listener: {type: string}
        protocol: {type: string}
        keepalive_s: {type: integer}
        timeout_ms: {type: [integer, "null"], description: "Null is unlimited"}
        connected_at: {type: string, format: date-time}
        last_seen_at: {type: string, format: date-time, description: "Or later, as is expires_at, until it has ended"}
        expires_at: {type: [string, "null"], format: date-time}
        ended_at: {type: [string, "null"], format: date-time}
        duration_ms: {type: [integer, "null"]}
        end_reason: {$ref: "#/components/schemas/EndReason"}
        node: {type: string, description: "The broker that it was on"}
        name: {type: [string, "null"], description: "What the inventory calls the device now"}
        mqtt_client_id: {type: [string, "null"], description: "The id in CONNECT, if the device is known by its user name"}
    Timeout:
      type: object
      required: [id, session_id, client_id, kind, timeout_ms, last_seen_at, last_packet, timed_out_at, silent_ms,
        remote_addr, enforced, node, name, topic]
      properties:
        id: {type: [integer, "null"], description: "Null in an event"}
        session_id: {type: integer}
        client_id: {type: string}
        kind: {$ref: "#/components/schemas/TimeoutKind"}
        timeout_ms: {type: integer}
        last_seen_at: {type: string, format: date-time}
        last_packet: {type: string}
        topic: {type: [string, "null"], description: "The topic filter on which data was missed"}
        timed_out_at: {type: string, format: date-time}
        silent_ms: {type: integer}
        remote_addr: {type: string}
        enforced: {type: boolean}
        node: {type: string, description: "The broker that found it"}
        name: {type: [string, "null"], description: "What the inventory calls the device now"}
    Why:
      type: object
      required: [sentences, device, then, sessions, timeout, advice, refusals, denied_publishes, mutes]
      properties:
        sentences: {type: array, items: {type: string}}
        device: {oneOf: [{$ref: "#/components/schemas/Device"}, {type: "null"}], description: "As it is now. Null if it was only ever refused"}
        then: {oneOf: [{$ref: "#/components/schemas/Moment"}, {type: "null"}], description: "Null without at"}
        sessions: {type: array, items: {$ref: "#/components/schemas/Session"}}
        timeout: {oneOf: [{$ref: "#/components/schemas/Timeout"}, {type: "null"}]}
        advice: {oneOf: [{$ref: "#/components/schemas/Advice"}, {type: "null"}]}
        refusals: {type: array, items: {$ref: "#/components/schemas/Refusal"}, description: "Added up by reason"}
        denied_publishes: {type: array, items: {$ref: "#/components/schemas/Denial"}, description: "Added up by topic"}
        mutes: {type: array, items: {$ref: "#/components/schemas/Mute"}, description: "Those that cover it, active or scheduled; with at, those that did then"}
    Moment:
      type: object
      required: [at, phase, online, next_connected_at]
      properties:
        at: {type: string, format: date-time}
        phase: {type: string, enum: [up, sleeping, uncertain, down, broker_down, unobserved]}
        online: {type: [boolean, "null"], description: "Null if the audit cannot tell"}
        next_connected_at: {type: [string, "null"], format: date-time}
    TimeoutCounts:
      type: object
      required: [items]
      properties:
        items: {type: array, items: {$ref: "#/components/schemas/Bucket"}}
    Bucket:
      type: object
      required: [since_at, count]
      properties:
        since_at: {type: string, format: date-time}
        count: {type: integer}
    Timelines:
      type: object
      required: [items]
      properties:
        items: {type: array, items: {$ref: "#/components/schemas/Timeline"}}
    Timeline:
      type: object
      required: [client_id, muted, coarse, spans, pruned_before]
      properties:
        pruned_before: {type: [string, "null"], format: date-time, description: "Null unless the window reaches into pruned time, which ends here"}
        client_id: {type: string}
        muted: {type: boolean, description: "A mute covers the device now"}
        coarse: {type: boolean, description: "There were over 240 spans, so short ones are joined under their gravest phase"}
        spans: {type: array, items: {$ref: "#/components/schemas/Span"}}
    Span:
      type: object
      required: [phase, since_at, until_at]
      properties:
        phase: {type: string, enum: [up, sleeping, uncertain, down, broker_down, muted, unobserved]}
        since_at: {type: string, format: date-time}
        until_at: {type: string, format: date-time}
    Uptime:
      type: object
      required: [client_id, group_name, share, outages, longest_outage_ms, up_ms, sleeping_ms, down_ms,
        broker_down_ms, unobserved_ms, since_at, until_at, uncertain_ms, best_share, pruned_before, name, muted_ms]
      properties:
        muted_ms: {type: integer, description: "The time under a mute, which is neither up nor down"}
        client_id: {type: string}
        group_name: {type: [string, "null"]}
        share: {type: [number, "null"], description: "Of the observed time, from 0 to 1"}
        outages: {type: integer}
        longest_outage_ms: {type: integer}
        up_ms: {type: integer}
        sleeping_ms: {type: integer}
        down_ms: {type: integer}
        broker_down_ms: {type: integer}
        unobserved_ms: {type: integer}
        since_at: {type: string, format: date-time}
        until_at: {type: string, format: date-time}
        uncertain_ms: {type: integer, description: "The downtime from when a device was last heard until that was noticed"}
        best_share: {type: [number, "null"], description: "The share if all of the uncertain time was up"}
        pruned_before: {type: [string, "null"], format: date-time, description: "Null unless the window reaches into pruned time, which ends here"}
        name: {type: [string, "null"], description: "What the inventory calls the device now"}
    GroupUptime:
      type: object
      required: [scope, group_name, devices, share, best_share, outages, longest_outage_ms, up_ms, sleeping_ms, down_ms,
        uncertain_ms, broker_down_ms, since_at, until_at, time_zone, pruned_before, muted_ms]
      properties:
        muted_ms: {type: integer, description: "The time under a mute, which is neither up nor down"}
        scope: {type: string, enum: [group, total]}
        group_name: {type: [string, "null"], description: "Null for the devices without a group, and for the total"}
        devices: {type: integer}
        share: {type: [number, "null"]}
        outages: {type: integer}
        longest_outage_ms: {type: integer}
        up_ms: {type: integer, description: "Summed over the devices, like the other times"}
        sleeping_ms: {type: integer}
        down_ms: {type: integer}
        broker_down_ms: {type: integer}
        since_at: {type: string, format: date-time}
        until_at: {type: string, format: date-time}
        time_zone: {type: [string, "null"], description: "That of the month, if one was asked for"}
        uncertain_ms: {type: integer, description: "The downtime from when a device was last heard until that was noticed"}
        best_share: {type: [number, "null"], description: "The share if all of the uncertain time was up"}
        pruned_before: {type: [string, "null"], format: date-time, description: "Null unless the window reaches into pruned time, which ends here"}
    GroupUptimePage:
      type: object
      required: [total, items, next]
      properties:
        total: {$ref: "#/components/schemas/GroupUptime"}
        items: {type: array, items: {$ref: "#/components/schemas/GroupUptime"}}
        next: {type: [string, "null"]}
    FleetUptime:
      type: object
      required: [since_at, until_at, devices, share, outages, broker_down_ms, uncertain_ms, best_share, pruned_before, muted_ms, items, next]
      properties:
        muted_ms: {type: integer, description: "The time under a mute, which is neither up nor down"}
        since_at: {type: string, format: date-time}
        until_at: {type: string, format: date-time}
        devices: {type: integer}
        share: {type: [number, "null"]}
        outages: {type: integer}
        broker_down_ms: {type: integer}
        uncertain_ms: {type: integer, description: "The downtime from when a device was last heard until that was noticed"}
        best_share: {type: [number, "null"], description: "The share if all of the uncertain time was up"}
        pruned_before: {type: [string, "null"], format: date-time, description: "Null unless the window reaches into pruned time, which ends here"}
        items: {type: array, items: {$ref: "#/components/schemas/Uptime"}}
        next: {type: [string, "null"]}
    Incident:
      type: object
      required: [started_at, kind, place, devices, returned, spread_ms, ended_at, missing, summary,
        id, missing_count, forgotten, closed_by, names]
      properties:
        started_at: {type: string, format: date-time}
        kind: {type: string, enum: [group, address, stall, restart, stop, crash, restore]}
        place: {type: [string, "null"], description: "The group or host, or the node if it was one of several brokers"}
        devices: {type: integer}
        returned: {type: integer}
        spread_ms: {type: integer}
        ended_at: {type: [string, "null"], format: date-time}
        missing: {type: array, items: {type: string}, description: "Up to 100, or 64 KiB, of those that have not returned"}
        summary: {type: string}
        id: {type: string}
        missing_count: {type: integer}
        forgotten: {type: integer}
        closed_by: {type: [string, "null"]}
        names: {type: [object, "null"], additionalProperties: {type: string}, description: "Those that the inventory gives to any of missing, by client id"}
    DevicePage:
      type: object
      required: [items, next]
      properties:
        items: {type: array, items: {$ref: "#/components/schemas/Device"}}
        next: {type: [string, "null"]}
    SessionPage:
      type: object
      required: [items, next]
      properties:
        items: {type: array, items: {$ref: "#/components/schemas/Session"}}
        next: {type: [string, "null"]}
    TimeoutPage:
      type: object
      required: [items, next]
      properties:
        items: {type: array, items: {$ref: "#/components/schemas/Timeout"}}
        next: {type: [string, "null"]}
    IncidentPage:
      type: object
      required: [items, next,
        pruned_before]
      properties:
        items: {type: array, items: {$ref: "#/components/schemas/Incident"}}
        next: {type: [string, "null"]}
        pruned_before: {type: [string, "null"], format: date-time}
    Acquire:
      type: object
      required: [owner, ttl_ms]
      properties:
        owner: {type: string, description: "What the caller calls itself, in up to 256 bytes"}
        ttl_ms: {type: integer, minimum: 100, maximum: 86400000, description: "How long the lock lasts after each heartbeat"}
        wait_ms: {type: integer, minimum: 0, maximum: 3600000, default: 0, description: "How long to wait in line"}
        request_id: {type: string, description: "While the first is held or waiting, a repeat gets the same grant or place"}
    Claim:
      type: object
      required: [owner, token]
      properties:
        owner: {type: string}
        token: {type: integer}
    Grant:
      type: object
      required: [name, owner, identity, token, ttl_ms, granted_at, expires_at]
      properties:
        name: {type: string}
        owner: {type: string}
        identity: {type: string, description: "token:NAME over HTTP, user:NAME over MQTT, or anonymous"}
        token: {type: integer, description: "Above that of every earlier grant of the name"}
        ttl_ms: {type: integer}
        granted_at: {type: string, format: date-time}
        expires_at: {type: string, format: date-time, description: "At the earliest"}
    Lock:
      type: object
      required: [name, owner, identity, token, ttl_ms, granted_at, expires_at, waiters]
      properties:
        name: {type: string}
        owner: {type: string}
        identity: {type: string}
        token: {type: integer}
        ttl_ms: {type: integer}
        granted_at: {type: string, format: date-time}
        expires_at: {type: string, format: date-time}
        waiters: {type: array, items: {$ref: "#/components/schemas/Waiter"}, description: "First come first"}
    Waiter:
      type: object
      required: [owner, identity, ttl_ms, until_at]
      properties:
        owner: {type: string}
        identity: {type: string}
        ttl_ms: {type: integer}
        until_at: {type: string, format: date-time, description: "When it gives up"}
    LockPage:
      type: object
      required: [items, next]
      properties:
        items: {type: array, items: {$ref: "#/components/schemas/Lock"}}
        next: {type: [string, "null"]}
