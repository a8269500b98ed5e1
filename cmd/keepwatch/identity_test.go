package main

import (
	"strings"
	"testing"

	"github.com/keepwatch/keepwatch/internal/testing/testtool"
)

func TestCertificateNameIsTheDevice(t *testing.T) {
	t.Parallel()
	pub := testtool.Need(t, "mosquitto_pub", "mosquitto-clients")
	site := securedSite(t)
	site.write("k.yaml", securedConfig+`rules: [{username: "*", identity: username}]`)
	url := site.start().urls[1]
	for _, claim := range [][]string{{"-i", "first"}, {"-i", "gw2", "-u", "gw2"}, {"-V", "31"}, {"-V", "5"}} {
		output(t, pub, append(claim, "-h", "127.0.0.1", "-p", url[strings.LastIndex(url, ":")+1:], "-t", "data/gw1", "-n", "-q", "1",
			"--cafile", site.path("server.crt"), "--cert", site.path("gw1.crt"), "--key", site.path("gw1.key"))...)
	}
	db := site.path("keepwatch.db")
	awaitQuery(t, db, "select client_id || ' ' || count(distinct mqtt_client_id) from session_leases group by client_id", "gw1 4")
	awaitQuery(t, db, "select client_id from devices", "gw1")
}
