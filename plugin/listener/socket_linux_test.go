package listener

import (
	"syscall"
	"testing"

	mqtt "github.com/mochi-mqtt/server/v2"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/keepwatch/keepwatch/internal/testing/mqtttest"
	"github.com/keepwatch/keepwatch/plugin"
)

func TestOnlyAClientWithoutKeepaliveIsProbed(t *testing.T) {
	probed := make(chan bool, 1)
	b := start(t, setup{login: func(cl *mqtt.Client) bool {
		raw, err := plugin.Transport(cl).(syscall.Conn).SyscallConn()
		return err == nil && raw.Control(func(fd uintptr) {
			on, _ := unix.GetsockoptInt(int(fd), unix.SOL_SOCKET, unix.SO_KEEPALIVE)
			probed <- on != 0
		}) == nil
	}})
	for id, keepalive := range map[string]uint16{"none": 0, "some": 600} {
		_, err := mqtttest.Connect(b.dial("tcp"), mqtttest.Hello{ID: id, Keepalive: keepalive})
		require.NoError(t, err)
		assert.Equal(t, keepalive == 0, <-probed, id)
	}
}

func TestUrgentDataHidesNeitherAPingNorASilence(t *testing.T) {
	t.Parallel()
	held := make(chan struct{})
	b := start(t, setup{login: func(*mqtt.Client) bool { <-held; return true }})
	c, err := mqtttest.Start(b.dial("tcp"), mqtttest.Hello{ID: "c", Keepalive: 1})
	require.NoError(t, err)
	raw, err := c.Socket().SyscallConn()
	require.NoError(t, err)
	require.NoError(t, raw.Control(func(fd uintptr) {
		for _, flags := range []int{0, unix.MSG_OOB, 0} {
			data := map[int]string{0: "\xc0\x00", unix.MSG_OOB: "!"}[flags]
			assert.NoError(t, unix.Sendto(int(fd), []byte(data), flags, nil))
		}
	}))
	close(held)
	assert.Equal(t, "\x20\x02\x00\x00\xd0\x00\xd0\x00", string(requireClosed(t, c)))
}
