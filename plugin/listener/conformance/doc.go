// Package conformance holds only tests. They check from the outside that the
// listener speaks exact MQTT 3.1, 3.1.1 and 5.0, with a codec of their own, so
// that a fault in the listener's cannot hide itself.
//
// Most are scripts in testdata, played on pipes and on synctest's clock. The rest
// use real sockets, and Mosquitto as a second opinion, a bridge and a client.
//
// # Scripts
//
//	== A title
//	3.1.1 [MQTT-3.8.4-1]    a version to play it in, and the statements that it covers
//	5.0 [MQTT-3.8.4-1]
//	server max-qos=1        settings, if any
//	a > SUBSCRIBE $1 id=7   the connection called a sends a packet
//	a < SUBACK 00 id=7      and is sent one
//	| x/y                   the script is played once for each row, whose cells are $1, $2...
//
// Scripts are exact. Whatever the server sends, and every connection that it
// closes, must be accounted for before anyone acts again. The other steps are:
//
//	a connects OPTIONS      CONNECT, and a CONNACK without a session
//	a resumes OPTIONS       CONNECT with keep, and a CONNACK with a session
//	a subscribes FILTER     SUBSCRIBE, and a SUBACK that grants it
//	a publishes TOPIC TEXT  PUBLISH, and its acknowledgements
//	a gets TOPIC TEXT       is sent a PUBLISH, and acknowledges it
//	a pings                 PINGREQ and PINGRESP
//	a leaves                DISCONNECT
//	a drops                 closes without DISCONNECT
//	a texts PACKET          sends a packet in a WebSocket text message
//	a refused CODES         is sent a CONNACK with one of the codes, and is closed
//	a ended CODES           is closed; in MQTT 5, after a DISCONNECT with one of the codes
//	a closed                is closed with nothing more said
//	wait 5s                 time passes
//	after 5s                time passes in silence, and then 50 ms more
//
// A connection that first appears in subscribes or publishes connects by itself.
// Its client id is its name without digits, so a2 takes over from a.
//
// # Packets
//
// A packet is its type, its arguments, and options such as qos=1 or retain. Codes
// are in hex. Properties are options too, and are left out in MQTT 3. The option
// keep asks for a session that lasts 100 s. A capital letter stands for a value
// that the server chose, and * for any. In a CONNECT, will=TOPIC:TEXT is the will,
// and level=4 overrides the version. In a CONNACK only the properties that the
// script names are compared, with - for absent.
//
// Bytes can also be given in hex. After a first byte with a colon, as in
// "82: 0001 'a' 00", the remaining length is filled in. 'a' is a string with its
// length.
//
// Anywhere, {x|y} is x in MQTT 3 and y in MQTT 5, <ab*3> is ababab, %ff is a byte,
// and "" is empty.
package conformance
