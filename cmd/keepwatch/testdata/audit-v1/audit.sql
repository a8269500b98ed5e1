SET statement_timeout = 0;
SET lock_timeout = 0;
SET idle_in_transaction_session_timeout = 0;
SET client_encoding = 'UTF8';
SET standard_conforming_strings = on;
SELECT pg_catalog.set_config('search_path', '', false);
SET check_function_bodies = false;
SET xmloption = content;
SET client_min_messages = warning;
SET row_security = off;
CREATE FUNCTION public.julianday(timestamp with time zone) RETURNS numeric
    LANGUAGE sql STABLE PARALLEL SAFE
    RETURN ((EXTRACT(epoch FROM $1) / (86400)::numeric) + 2440587.5);
COMMENT ON FUNCTION public.julianday(timestamp with time zone) IS 'As in SQLite, so that one query serves both.';
SET default_tablespace = '';
SET default_table_access_method = heap;
CREATE TABLE public.broker_runs (
    id bigint NOT NULL,
    node text NOT NULL,
    started_at timestamp(3) with time zone NOT NULL,
    alive_at timestamp(3) with time zone NOT NULL,
    stopped_at timestamp(3) with time zone,
    settled_at timestamp(3) with time zone,
    lost_records bigint DEFAULT 0 NOT NULL,
    last_session_id bigint DEFAULT 0 NOT NULL,
    last_seq bigint DEFAULT 0 NOT NULL,
    batches bigint DEFAULT 0 NOT NULL,
    news bigint DEFAULT 0 NOT NULL
)
WITH (fillfactor='50');
COMMENT ON TABLE public.broker_runs IS 'One row per start of a broker, which refreshes alive_at every second.';
CREATE TABLE public.device_states (
    client_id text NOT NULL COLLATE pg_catalog."C",
    group_name text,
    state text NOT NULL,
    reason text,
    since_at timestamp(3) with time zone NOT NULL,
    seq bigint NOT NULL,
    flapping boolean NOT NULL,
    rival_addr text,
    session_id bigint NOT NULL,
    node text NOT NULL,
    username text NOT NULL,
    remote_addr text NOT NULL,
    last_seen_at timestamp(3) with time zone NOT NULL,
    excused_ms bigint NOT NULL,
    dry_ms bigint NOT NULL,
    run_id bigint NOT NULL,
    batch bigint NOT NULL
);
COMMENT ON TABLE public.device_states IS 'One row per device, as of its last change.';
CREATE TABLE public.session_leases (
    id bigint NOT NULL,
    run_id bigint NOT NULL,
    client_id text NOT NULL COLLATE pg_catalog."C",
    username text NOT NULL,
    remote_addr text NOT NULL COLLATE pg_catalog."C",
    listener text NOT NULL,
    protocol text NOT NULL,
    keepalive_s bigint NOT NULL,
    timeout_ms bigint,
    connected_at timestamp(3) with time zone NOT NULL,
    last_seen_at timestamp(3) with time zone NOT NULL,
    expires_at timestamp(3) with time zone,
    ended_at timestamp(3) with time zone,
    duration_ms bigint,
    end_reason text COLLATE pg_catalog."C",
    last_packet text DEFAULT ''::text NOT NULL,
    longest_gap_ms bigint DEFAULT 0 NOT NULL,
    sleep_ms bigint DEFAULT 0 NOT NULL,
    group_name text,
    tool boolean DEFAULT false NOT NULL
);
COMMENT ON TABLE public.session_leases IS 'One row per connection. Pings are not written: last_seen_at and expires_at are final only once it has ended.';
CREATE VIEW public.devices AS
 SELECT device_states.client_id,
    device_states.state,
    device_states.reason,
    device_states.since_at,
    COALESCE(
        CASE
            WHEN (device_states.state = ANY (ARRAY['online'::text, 'stale'::text])) THEN ( SELECT GREATEST(s.last_seen_at,
                    CASE
                        WHEN (s.ended_at IS NULL) THEN (r.alive_at - ((s.timeout_ms)::double precision * '00:00:00.001'::interval))
                        ELSE NULL::timestamp with time zone
                    END) AS "greatest"
               FROM (public.session_leases s
                 JOIN public.broker_runs r ON ((r.id = s.run_id)))
              WHERE (s.id = device_states.session_id))
            ELSE NULL::timestamp with time zone
        END, device_states.last_seen_at) AS last_seen_at,
    device_states.group_name,
    device_states.flapping,
    device_states.rival_addr,
    device_states.remote_addr,
    device_states.username,
    device_states.session_id,
    device_states.node,
    device_states.seq,
    device_states.excused_ms,
    device_states.dry_ms,
    device_states.run_id
   FROM public.device_states;
COMMENT ON VIEW public.devices IS 'One row per device. While it is connected, it was heard at last_seen_at or later, or its broker would have dropped it.';
CREATE TABLE public.keepwatch_schema (
    version integer NOT NULL
);
CREATE TABLE public.lock_history (
    token bigint NOT NULL,
    name text NOT NULL COLLATE pg_catalog."C",
    owner text NOT NULL,
    identity text NOT NULL,
    request_id text NOT NULL,
    ttl_ms bigint NOT NULL,
    granted_at timestamp(3) with time zone NOT NULL,
    expires_at timestamp(3) with time zone NOT NULL,
    ended_at timestamp(3) with time zone,
    end_reason text,
    ended_by text
);
COMMENT ON TABLE public.lock_history IS 'One row per grant of a lock, written before its holder is told.';
CREATE TABLE public.lock_lines (
    name text NOT NULL COLLATE pg_catalog."C",
    waiters json,
    repeated_via bigint
);
COMMENT ON TABLE public.lock_lines IS 'Who waits for each held lock. Brokers take turns at a name by locking its row.';
CREATE SEQUENCE public.lock_tokens
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1;
CREATE VIEW public.locks AS
 SELECT lock_history.name,
    lock_history.owner,
    lock_history.token,
    lock_history.granted_at,
    lock_history.expires_at,
    lock_history.identity,
    lock_history.ttl_ms
   FROM public.lock_history
  WHERE (lock_history.ended_at IS NULL);
COMMENT ON VIEW public.locks IS 'The locks that are held now.';
CREATE TABLE public.notices (
    run_id bigint NOT NULL,
    batch bigint NOT NULL,
    posted_at timestamp(3) with time zone NOT NULL,
    kind text NOT NULL,
    client_id text NOT NULL,
    session_id bigint NOT NULL
);
COMMENT ON TABLE public.notices IS 'What one broker asks of the others: to kick or to forget a device. Kept for a week.';
CREATE TABLE public.stalls (
    id bigint NOT NULL,
    run_id bigint NOT NULL,
    ended_at timestamp(3) with time zone NOT NULL,
    duration_ms bigint NOT NULL
);
COMMENT ON TABLE public.stalls IS 'One row per stretch in which a broker did not run, and so heard nobody.';
ALTER TABLE public.stalls ALTER COLUMN id ADD GENERATED BY DEFAULT AS IDENTITY (
    SEQUENCE NAME public.stalls_id_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1
);
CREATE TABLE public.timeouts (
    id bigint NOT NULL,
    session_id bigint NOT NULL,
    client_id text NOT NULL COLLATE pg_catalog."C",
    kind text NOT NULL COLLATE pg_catalog."C",
    timeout_ms bigint NOT NULL,
    last_seen_at timestamp(3) with time zone NOT NULL,
    last_packet text NOT NULL,
    timed_out_at timestamp(3) with time zone NOT NULL,
    silent_ms bigint NOT NULL,
    remote_addr text NOT NULL COLLATE pg_catalog."C",
    enforced boolean NOT NULL,
    node text NOT NULL
);
COMMENT ON TABLE public.timeouts IS 'One row per silence that outlasted its limit.';
ALTER TABLE public.timeouts ALTER COLUMN id ADD GENERATED BY DEFAULT AS IDENTITY (
    SEQUENCE NAME public.timeouts_id_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1
);
CREATE VIEW public.unended_sessions AS
 SELECT unended.id AS session_id,
    unended.known_until,
    ((EXTRACT(epoch FROM (unended.known_until - unended.connected_at)) * (1000)::numeric))::bigint AS known_ms
   FROM ( SELECT session_leases.id,
            session_leases.connected_at,
            GREATEST(session_leases.connected_at, session_leases.last_seen_at, ( SELECT broker_runs.alive_at
                   FROM public.broker_runs
                  WHERE (broker_runs.id = session_leases.run_id))) AS known_until
           FROM public.session_leases
          WHERE (session_leases.ended_at IS NULL)) unended;
COMMENT ON VIEW public.unended_sessions IS 'The sessions with no recorded end, and the last moment at which each is known to have been open.';
INSERT INTO public.broker_runs VALUES (1, 'hub', '2027-01-02 18:16:21.099+00', '2027-01-02 18:16:30.017+00', '2027-01-02 18:16:30.017+00', '2027-01-02 18:16:30.043+00', 0, 126752734692865, 1798913790015793, 13, 13);
INSERT INTO public.broker_runs VALUES (2, 'hub', '2027-01-02 18:16:30.042+00', '2027-01-02 18:16:33.081+00', NULL, NULL, 0, 126752768111618, 1798913792027973, 4, 3);
INSERT INTO public.device_states VALUES ('tidy', NULL, 'offline', 'disconnect', '2027-01-02 18:16:23.065+00', 1798913783223945, false, NULL, 126752732260609, 'hub', '', '127.0.0.1:41192', '2027-01-02 18:16:23.065+00', 0, 0, 1, 4);
INSERT INTO public.device_states VALUES ('kick', NULL, 'offline', 'kicked', '2027-01-02 18:16:23.979+00', 1798913784133385, false, NULL, 126752733482241, 'hub', '', '127.0.0.1:41226', '2027-01-02 18:16:23.37+00', 0, 0, 1, 8);
INSERT INTO public.device_states VALUES ('mute', NULL, 'offline', 'timeout', '2027-01-02 18:16:24.569+00', 1798913784740303, false, NULL, 126752732273153, 'hub', '', '127.0.0.1:41214', '2027-01-02 18:16:23.068+00', 0, 0, 1, 10);
INSERT INTO public.device_states VALUES ('stay', NULL, 'online', NULL, '2027-01-02 18:16:32.027+00', 1798913792027973, false, NULL, 126752768111618, 'hub', '', '127.0.0.1:37558', '2027-01-02 18:16:32.027+00', 0, 0, 2, 3);
INSERT INTO public.keepwatch_schema VALUES (1);
INSERT INTO public.lock_history VALUES (1, 'gate', 'bob', 'anonymous', 'YRJ4IAMXE47FKPZSUM44ZFELSU', 10000, '2027-01-02 18:16:23.991+00', '2027-01-02 18:16:33.991+00', '2027-01-02 18:16:24+00', 'revoked', 'anonymous');
INSERT INTO public.lock_history VALUES (2, 'door', 'ann', 'anonymous', 'JVMU67ZNEDOX5FCVSUXD3F2MAG', 86400000, '2027-01-02 18:16:24.008+00', '2027-01-03 18:16:30.047+00', NULL, NULL, NULL);
INSERT INTO public.lock_lines VALUES ('door', NULL, NULL);
INSERT INTO public.notices VALUES (1, 7, '2027-01-02 18:16:23.985+00', 'forget', 'gone', 126752732269569);
INSERT INTO public.session_leases VALUES (126752732260609, 1, 'tidy', '', '127.0.0.1:41192', 'tcp', '3.1.1', 60, 90000, '2027-01-02 18:16:23.065+00', '2027-01-02 18:16:23.065+00', '2027-01-02 18:17:53.065+00', '2027-01-02 18:16:23.065+00', 0, 'disconnect', 'DISCONNECT', 0, 0, NULL, false);
INSERT INTO public.session_leases VALUES (126752732269569, 1, 'gone', '', '127.0.0.1:41208', 'tcp', '3.1.1', 60, 90000, '2027-01-02 18:16:23.067+00', '2027-01-02 18:16:23.067+00', '2027-01-02 18:17:53.067+00', '2027-01-02 18:16:23.067+00', 0, 'disconnect', 'DISCONNECT', 0, 0, NULL, false);
INSERT INTO public.session_leases VALUES (126752733482241, 1, 'kick', '', '127.0.0.1:41226', 'tcp', '3.1.1', 60, 90000, '2027-01-02 18:16:23.37+00', '2027-01-02 18:16:23.37+00', '2027-01-02 18:17:53.37+00', '2027-01-02 18:16:23.979+00', 609, 'kicked', 'CONNECT', 0, 0, NULL, false);
INSERT INTO public.session_leases VALUES (126752732273153, 1, 'mute', '', '127.0.0.1:41214', 'tcp', '3.1.1', 1, 1500, '2027-01-02 18:16:23.068+00', '2027-01-02 18:16:23.068+00', '2027-01-02 18:16:24.568+00', '2027-01-02 18:16:24.569+00', 1501, 'timeout', 'CONNECT', 0, 0, NULL, false);
INSERT INTO public.session_leases VALUES (126752734692865, 1, 'stay', '', '127.0.0.1:41234', 'tcp', '3.1.1', 60, 90000, '2027-01-02 18:16:23.673+00', '2027-01-02 18:16:23.673+00', '2027-01-02 18:17:53.673+00', '2027-01-02 18:16:30.015+00', 6342, 'shutdown', 'CONNECT', 0, 0, NULL, false);
INSERT INTO public.session_leases VALUES (126752768111618, 2, 'stay', '', '127.0.0.1:37558', 'tcp', '3.1.1', 60, 90000, '2027-01-02 18:16:32.027+00', '2027-01-02 18:16:32.027+00', '2027-01-02 18:18:02.027+00', NULL, NULL, NULL, 'CONNECT', 0, 0, NULL, false);
INSERT INTO public.stalls VALUES (1, 1, '2027-01-02 18:16:29.014+00', 3032);
INSERT INTO public.timeouts VALUES (1, 126752732273153, 'mute', 'keepalive', 1500, '2027-01-02 18:16:23.068+00', 'CONNECT', '2027-01-02 18:16:24.569+00', 1501, '127.0.0.1:41214', true, 'hub');
SELECT pg_catalog.setval('public.lock_tokens', 2, true);
SELECT pg_catalog.setval('public.stalls_id_seq', 1, true);
SELECT pg_catalog.setval('public.timeouts_id_seq', 1, true);
ALTER TABLE ONLY public.broker_runs
    ADD CONSTRAINT broker_runs_pkey PRIMARY KEY (id);
ALTER TABLE ONLY public.device_states
    ADD CONSTRAINT device_states_pkey PRIMARY KEY (client_id);
ALTER TABLE ONLY public.lock_history
    ADD CONSTRAINT lock_history_pkey PRIMARY KEY (token);
ALTER TABLE ONLY public.lock_lines
    ADD CONSTRAINT lock_lines_pkey PRIMARY KEY (name);
ALTER TABLE ONLY public.session_leases
    ADD CONSTRAINT session_leases_pkey PRIMARY KEY (id);
ALTER TABLE ONLY public.stalls
    ADD CONSTRAINT stalls_pkey PRIMARY KEY (id);
ALTER TABLE ONLY public.timeouts
    ADD CONSTRAINT timeouts_pkey PRIMARY KEY (id);
CREATE INDEX device_states_batch ON public.device_states USING btree (run_id, batch);
CREATE INDEX lock_history_due ON public.lock_history USING btree (expires_at) WHERE (ended_at IS NULL);
CREATE UNIQUE INDEX lock_history_held ON public.lock_history USING btree (name) WHERE (ended_at IS NULL);
CREATE INDEX lock_history_name ON public.lock_history USING btree (name, token);
CREATE INDEX notices_batch ON public.notices USING btree (run_id, batch);
CREATE INDEX session_leases_client_id ON public.session_leases USING btree (client_id, id);
CREATE INDEX session_leases_connected_at ON public.session_leases USING btree (connected_at);
CREATE INDEX session_leases_end_reason ON public.session_leases USING btree (end_reason, id) WHERE (end_reason IS NOT NULL);
CREATE INDEX session_leases_ended_at ON public.session_leases USING btree (ended_at);
CREATE INDEX session_leases_open ON public.session_leases USING btree (run_id) WHERE (ended_at IS NULL);
CREATE INDEX stalls_ended_at ON public.stalls USING btree (ended_at);
CREATE INDEX timeouts_client_id ON public.timeouts USING btree (client_id, id);
CREATE INDEX timeouts_kind ON public.timeouts USING btree (kind, id) WHERE (kind <> 'keepalive'::text);
CREATE INDEX timeouts_timed_out_at ON public.timeouts USING btree (timed_out_at);
