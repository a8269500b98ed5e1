//go:build linux

package bench

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"testing"
	"time"

	mqtt "github.com/mochi-mqtt/server/v2"
	"github.com/mochi-mqtt/server/v2/hooks/auth"
	"github.com/mochi-mqtt/server/v2/listeners"
	"golang.org/x/sys/unix"

	"github.com/keepwatch/keepwatch/internal/mqtttest"
	"github.com/keepwatch/keepwatch/plugin"
	"github.com/keepwatch/keepwatch/storage/sqlite"
)

// Each broker runs in a process of its own, which is this program again with
// brokerEnv naming the kind.
const brokerEnv = "KEEPWATCH_BENCH_BROKER"

// kinds are mochi at its defaults, without and with the hook and its audit.
var kinds = []string{"mochi", "mochi+hook"}

func TestMain(m *testing.M) {
	if kind := os.Getenv(brokerEnv); kind != "" {
		if err := serve(kind, os.Args[1]); err != nil {
			panic(err)
		}
		return
	}
	m.Run()
}

// serve prints its address, then its live heap for each line of input.
func serve(kind, dir string) error {
	server := mqtt.New(&mqtt.Options{Logger: slog.New(slog.DiscardHandler)})
	if kind == "mochi+hook" {
		store, err := sqlite.Open(filepath.Join(dir, "keepwatch.db"))
		if err != nil {
			return err
		}
		if err := server.AddHook(new(plugin.Hook), &plugin.Options{Server: server, Store: store}); err != nil {
			return err
		}
	}
	tcp := listeners.NewTCP(listeners.Config{ID: "tcp", Address: "127.0.0.1:0"})
	if err := errors.Join(server.AddHook(new(auth.AllowHook), nil), server.AddListener(tcp), server.Serve()); err != nil {
		return err
	}
	fmt.Println(tcp.Address())
	for lines := bufio.NewScanner(os.Stdin); lines.Scan(); {
		fmt.Println(liveHeap(), runtime.NumGoroutine())
	}
	return nil
}

type broker struct {
	b       *testing.B
	cmd     *exec.Cmd
	in      io.WriteCloser
	out     *bufio.Reader
	address string
	clients []*mqtttest.Client
}

func check(b *testing.B, err error) {
	if err != nil {
		b.Helper()
		b.Fatal(err)
	}
}

func startBroker(b *testing.B, kind string) *broker {
	p := &broker{b: b, cmd: exec.Command(os.Args[0], b.TempDir())}
	p.cmd.Env, p.cmd.Stderr = append(os.Environ(), brokerEnv+"="+kind), os.Stderr
	out, err := p.cmd.StdoutPipe()
	check(b, err)
	p.out = bufio.NewReader(out)
	p.in, err = p.cmd.StdinPipe()
	check(b, err)
	check(b, p.cmd.Start())
	_, err = fmt.Fscanln(p.out, &p.address)
	check(b, err)
	return p
}

func (p *broker) stop() {
	for _, c := range p.clients {
		c.Reset() // leaves no port in TIME_WAIT
	}
	_ = p.in.Close()
	_ = p.cmd.Wait()
}

// connect adds n devices with wills.
func (p *broker) connect(n int, keepalive uint16) {
	for range n {
		conn, err := mqtttest.Dial("tcp://" + p.address)
		check(p.b, err)
		id := fmt.Sprintf("device-%08x", rand.Uint32())
		c, err := mqtttest.Connect(conn, mqtttest.Hello{ID: id + fmt.Sprint(len(p.clients)), Keepalive: keepalive, Will: "status/" + id})
		check(p.b, err)
		p.clients = append(p.clients, c)
	}
}

func (p *broker) heap() (bytes float64, goroutines int) {
	_, err := fmt.Fprintln(p.in)
	check(p.b, err)
	_, err = fmt.Fscanln(p.out, &bytes, &goroutines)
	check(p.b, err)
	return bytes, goroutines
}

// cpu returns the processor time that the broker spends while work runs.
func (p *broker) cpu(work func()) time.Duration {
	read := func() time.Duration {
		var t unix.Timespec
		check(p.b, unix.ClockGettime(int32(^p.cmd.Process.Pid<<3|2), &t)) // see clock_getcpuclockid(3)
		return time.Duration(t.Nano())
	}
	before := read()
	work()
	return read() - before
}
