package rules

import (
	"regexp"
	"strings"
)

// madeUp matches the client ids that libraries and tools make up when they are given
// none. Each has its maker's own prefix, alphabet and length, so that no fleet's ids
// match. That leaves out the makers whose ids are random throughout.
var madeUp = regexp.MustCompile(`^(?:` + strings.Join([]string{
	`mqttjs_[0-9a-f]{8}`,                                // MQTT.js
	`mqttx_[0-9a-f]{8}(?:_\d+)?`,                        // MQTTX, which can add the time, or a number in a benchmark
	`mqtt-explorer-[0-9a-f]{8}`,                         // MQTT Explorer
	`nodered_?[0-9a-f]{16}`,                             // Node-RED
	`mqtt_[0-9a-f]{6,8}\.[0-9a-f]{1,6}`,                 // early Node-RED
	`mosq-[0-9A-Za-z]{18}`,                              // libmosquitto
	`mosq/[0-x]{18}`,                                    // early libmosquitto
	`mosq(?:pub|sub)[|/]\d+-.*`,                         // early mosquitto_pub and _sub: process id and host
	`paho/[0-9A-F]{18}`,                                 // early Paho for Python
	`paho\d{11,19}`,                                     // Paho for Java: nanoseconds
	`paho-cs?-(?:pub|sub)`,                              // the tools of Paho for C
	`mqttClient-[0-9A-Za-z]{8}`,                         // early HiveMQ CLI
	`hmqClient-?MQTT_[0-9_]+-[0-9a-f]{8}-[0-9a-f-]{27}`, // earlier still
}, "|") + `)$`)

// isMadeUp reports whether a library or a tool has made a client id up.
func isMadeUp(id string) bool { return madeUp.MatchString(id) }
