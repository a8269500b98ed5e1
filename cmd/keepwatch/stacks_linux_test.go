package main

import (
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestServeStartsStacksSmallUnlessToldOtherwise(t *testing.T) {
	for given, want := range map[string]string{
		"":                     "adaptivestackstart=0",
		"http2server=0":        "http2server=0,adaptivestackstart=0",
		"adaptivestackstart=1": "adaptivestackstart=1",
	} {
		t.Setenv("GODEBUG", given)
		environ, err := os.ReadFile(fmt.Sprintf("/proc/%d/environ", startServer(t, tempDB(t)).cmd.Process.Pid))
		require.NoError(t, err)
		assert.Contains(t, strings.Split(string(environ), "\x00"), "GODEBUG="+want)
	}
}
