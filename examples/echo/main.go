// Echo is a TCP echo server that drops idle connections. It uses the timing
// wheel alone, with no MQTT and no SQL.
//
//	go run ./examples/echo
//	nc 127.0.0.1 7007
package main

import (
	"log"
	"net"
	"time"

	"github.com/keepwatch/keepwatch/keepalive"
)

func main() {
	ln, err := net.Listen("tcp", "127.0.0.1:7007")
	if err != nil {
		log.Fatal(err)
	}
	log.Println("listening on", ln.Addr())
	log.Fatal(serve(ln, 10*time.Second))
}

func serve(ln net.Listener, idle time.Duration) error {
	wheel := keepalive.NewWheel(keepalive.Options[net.Conn]{
		OnExpire: func(batch []keepalive.Expiry[net.Conn]) {
			for _, e := range batch {
				log.Println("dropping", e.Value.RemoteAddr(), "after", e.Silence)
				e.Value.Close()
			}
		},
	})
	defer wheel.Close()

	for {
		conn, err := ln.Accept()
		if err != nil {
			return err
		}
		go echo(conn, wheel.Watch(conn, idle))
	}
}

func echo(conn net.Conn, entry *keepalive.Entry[net.Conn]) {
	defer conn.Close()
	defer entry.Stop()

	buf := make([]byte, 4096)
	for {
		n, err := conn.Read(buf)
		if err != nil || !entry.Touch() {
			return
		}
		if _, err := conn.Write(buf[:n]); err != nil {
			return
		}
	}
}
