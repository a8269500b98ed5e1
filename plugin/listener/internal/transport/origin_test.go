package transport

import (
	"net"
	"net/http"
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestOriginsThatLoopbackCannotShow(t *testing.T) {
	r := &http.Request{Host: "broker.test:81", Header: http.Header{"Origin": {"http://broker.test:81"}}}
	assert.True(t, new(Config).allows(r, &net.TCPAddr{IP: net.IPv4(192, 0, 2, 1)}), "Paho, across a network")
	r.Header.Set("Origin", "null")
	assert.True(t, (&Config{Origins: []string{"*"}}).allows(r, nil))
}
