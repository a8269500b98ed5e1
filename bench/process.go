//go:build linux

package main

import (
	"cmp"
	"crypto/x509"
	"encoding/pem"
	"fmt"
	"log"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"github.com/keepwatch/keepwatch/internal/testing/mqtttest"
)

// The contenders.
const (
	stock       = "mochi"      // at its defaults
	hookAlone   = "mochi+hook" // at its defaults, with the hook and its audit
	embeddedAll = "embedded"   // on keepwatch's listener, with the hook, audit, presence, locks and persistence
	serve       = "serve"      // the binary at its defaults
	mosquitto   = "mosquitto"
	etcd        = "etcd"
)

func isPeer(contender string) bool {
	return contender == stock || contender == mosquitto || contender == etcd
}

func installed(contender string) bool {
	if contender != mosquitto && contender != etcd {
		return true
	}
	_, err := exec.LookPath(contender)
	if err != nil {
		log.Printf("leaving %s out; Debian has it as mosquitto or etcd-server: %v", contender, err)
	}
	return err == nil
}

// A process is a server under test.
type process struct {
	cmd     *exec.Cmd
	dir     string
	url     string // for MQTT
	http    string // host and port
	clients []*mqtttest.Client

	stopping atomic.Bool // so broken connections are no fault
}

func freeAddress() string {
	l := get(net.Listen("tcp", "127.0.0.1:0"))
	defer l.Close()
	return l.Addr().String()
}

// A setup is how a suite departs from the defaults.
type setup struct {
	scheme           string // tcp, which is the default, tls or ws
	serve, mosquitto string // lines for the config file of each
}

// start returns once the contender takes connections.
func start(contender string, s setup) *process {
	scheme, address := cmp.Or(s.scheme, "tcp"), freeAddress()
	p := &process{dir: tempDir(), url: scheme + "://" + address, http: freeAddress()}
	write := func(name, content string) string {
		must(os.WriteFile(filepath.Join(p.dir, name), []byte(content), 0o644))
		return filepath.Join(p.dir, name)
	}
	switch contender {
	case serve:
		listener := fmt.Sprintf("type: %s, address: %q", scheme, address)
		if scheme == "tls" {
			cert := mqtttest.ServerTLS().Certificates[0]
			listener += fmt.Sprintf(", tls: {cert_file: %[1]q, key_file: %[1]q}", write("server.pem",
				string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: cert.Leaf.Raw}))+
					string(pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: get(x509.MarshalPKCS8PrivateKey(cert.PrivateKey))}))))
		}
		p.cmd = exec.Command(*keepwatch, "serve", "--http", p.http, "--config", write("keepwatch.yaml", "listeners: [{"+listener+"}]\n"+s.serve))
	case mosquitto:
		_, port, _ := net.SplitHostPort(address)
		// It keeps its default of Nagle's algorithm, which saves it processor time, and
		// costs it latency and messages a second.
		// As root it would change user, and so lose the signal that ends it with us.
		p.cmd = exec.Command(mosquitto, "-c", write("mosquitto.conf",
			"user root\nlog_dest none\nallow_anonymous true\nlistener "+port+" 127.0.0.1\n"+
				"persistence_location "+p.dir+"/\n"+s.mosquitto+"\n"))
	case etcd:
		p.http = address
		peers := "http://" + freeAddress()
		p.cmd = exec.Command(etcd, "--data-dir", p.dir, "--listen-client-urls", "http://"+address, "--advertise-client-urls", "http://"+address,
			"--listen-peer-urls", peers, "--initial-advertise-peer-urls", peers, "--initial-cluster", "default="+peers)
	default:
		p.cmd = self(background, brokerRole, contender, scheme, address)
	}
	p.launch()
	time.Sleep(300 * time.Millisecond) // for the rest of its start
	return p
}

// launch returns once the process listens.
func (p *process) launch() {
	p.cmd.SysProcAttr = dieWithParent
	must(p.cmd.Start())

	_, address, _ := strings.Cut(p.url, "://")
	for deadline := time.Now().Add(20 * time.Second); ; time.Sleep(20 * time.Millisecond) {
		conn, err := net.Dial("tcp", address)
		if err == nil {
			conn.Close()
			return
		}
		if time.Now().After(deadline) {
			must(fmt.Errorf("%s did not start: %w", p.cmd, err))
		}
	}
}

func (p *process) stop() {
	p.stopping.Store(true)
	_ = p.cmd.Process.Kill()
	_ = p.cmd.Wait()
	for _, c := range p.clients {
		c.Reset() // leaves no port in TIME_WAIT
	}
}

// cpu returns the processor time that the process spends while work runs.
func (p *process) cpu(work func()) time.Duration { return cpuOf(p.cmd.Process.Pid, work) }

func cpuOf(pid int, work func()) time.Duration {
	read := func() time.Duration {
		var t unix.Timespec
		must(unix.ClockGettime(int32(^pid<<3|2), &t)) // see clock_getcpuclockid(3)
		return time.Duration(t.Nano())
	}
	before := read()
	work()
	return read() - before
}

// proc reads a number from one of the process's files under /proc.
func proc(pid int, file, field string) float64 {
	text := get(os.ReadFile(fmt.Sprintf("/proc/%d/%s", pid, file)))
	return get(strconv.ParseFloat(string(regexp.MustCompile(`(?m)^` + field + `:\s*(\d+)`).FindSubmatch(text)[1]), 64))
}

func (p *process) residentKB() float64 { return proc(p.cmd.Process.Pid, "status", "VmRSS") }

// peakKB returns the most that has been resident at any moment.
func (p *process) peakKB() float64 { return proc(p.cmd.Process.Pid, "status", "VmHWM") }
