package main

import (
	"bytes"
	"context"
	"crypto/tls"
	"encoding/pem"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"os"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/keepwatch/keepwatch/cmd/keepwatch/internal/config"
	"github.com/keepwatch/keepwatch/internal/report"
	"github.com/keepwatch/keepwatch/keepalive/lock"
	"github.com/keepwatch/keepwatch/plugin"
	"github.com/keepwatch/keepwatch/plugin/api"
)

const (
	tokenVariable = "KEEPWATCH_TOKEN"
	actionTimeout = 10 * time.Second

	remoteHelp = "It goes through the running broker. If that has tokens, put an admin's in\n" + tokenVariable + " or --token-file."
)

func kickCommand() *cobra.Command {
	const short = "End a device's session, and publish its will"
	cmd := &cobra.Command{
		Use:   "kick ID",
		Short: short,
		Long:  short + ".\n" + remoteHelp,
		Args:  oneID,
		RunE: func(cmd *cobra.Command, args []string) error {
			return actOnDevice(cmd, args[0], api.Client.Kick, "Kicked %s.\n")
		},
	}
	remoteFlags(cmd)
	return cmd
}

// actOnDevice has the broker do something to one device, and prints done with its id.
func actOnDevice(cmd *cobra.Command, id string, act func(api.Client, context.Context, string) error, done string) error {
	err := askBroker(cmd, 0, func(ctx context.Context, c api.Client) error { return act(c, ctx, id) })
	switch {
	case errors.Is(err, plugin.ErrConnected):
		return fmt.Errorf("%s is connected, so it cannot be forgotten; switch it off or kick it first", report.Harmless(id))
	case err != nil:
		return err
	}
	cmd.Printf(done, report.Harmless(id))
	return nil
}

// askBroker runs a request that the broker may keep waiting for up to wait, and
// explains its failure.
func askBroker(cmd *cobra.Command, wait time.Duration, request func(context.Context, api.Client) error) error {
	client, err := remoteClient(cmd)
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(cmd.Context(), wait+actionTimeout)
	defer cancel()
	return explainRemote(client, request(ctx, client))
}

// remoteFlags adds the flags by which a command finds the running broker.
func remoteFlags(cmd *cobra.Command) {
	configFlag(cmd)
	cmd.Flags().String("http", config.DefaultHTTP, "the broker's `ADDRESS`, as HOST:PORT or a URL, in place of the config's")
	cmd.Flags().String("token-file", "", "read the token from this `FILE` (default: $"+tokenVariable+" holds it)")
}

// remoteClient returns a client of the broker that the flags of remoteFlags name.
func remoteClient(cmd *cobra.Command) (c api.Client, err error) {
	src := sources(cmd)
	c.Token = strings.TrimSpace(os.Getenv(tokenVariable))
	if file := src.Flags["token-file"]; file != "" {
		c.Token, err = config.ReadSecret(file)
		if err != nil {
			return c, fmt.Errorf("--token-file: %w", err)
		}
	}
	c.URL = src.Flags["http"]
	if strings.Contains(c.URL, "://") {
		return c, nil
	}

	cfg, err := config.Load(src)
	if err != nil {
		return c, err
	}
	host, port, _ := net.SplitHostPort(cfg.HTTP.Address)
	if ip, _ := netip.ParseAddr(host); host == "" || ip.IsUnspecified() {
		host = "127.0.0.1"
	}
	c.URL = "http://" + net.JoinHostPort(host, port)
	if cfg.HTTP.Secure() {
		c.URL = "https://" + net.JoinHostPort(host, port)
		c.HTTP, err = pinnedClient(string(cfg.HTTP.TLS.CertFile))
	}
	return c, cfg.Blame("http.tls.cert_file", err)
}

// pinnedClient trusts the first certificate in a file, and no other. The usual
// check would fail, since a broker's certificate rarely names its bind address.
func pinnedClient(file string) (*http.Client, error) {
	text, err := os.ReadFile(file)
	if err != nil {
		return nil, err
	}
	pinned, rest := pem.Decode(text)
	for pinned != nil && pinned.Type != "CERTIFICATE" {
		pinned, rest = pem.Decode(rest)
	}
	verify := func(s tls.ConnectionState) error {
		if pinned == nil || !bytes.Equal(s.PeerCertificates[0].Raw, pinned.Bytes) {
			return fmt.Errorf("its certificate is not the one in %s; if that is new, reload the broker", file)
		}
		return nil
	}
	return &http.Client{Transport: &http.Transport{TLSClientConfig: &tls.Config{InsecureSkipVerify: true, VerifyConnection: verify}}}, nil
}

// explainRemote says what to do about a request that failed.
func explainRemote(c api.Client, err error) error {
	if errors.Is(err, lock.ErrLost) {
		return err // which matters more than why heartbeats failed
	}
	if refusal, ok := errors.AsType[*api.Error](err); ok && refusal.Status == http.StatusUnauthorized && c.Token == "" {
		return fmt.Errorf("the broker at %s needs a token; set %s, or use --token-file", c.URL, tokenVariable)
	}
	if op, ok := errors.AsType[*net.OpError](err); ok && op.Op == "dial" {
		return fmt.Errorf("no broker answers at %s (%w); start one, or say where it is with --http or --config", c.URL, op.Err)
	}
	if errors.Is(err, context.DeadlineExceeded) {
		return fmt.Errorf("no answer from the broker at %s in time; it may yet act on the request", c.URL)
	}
	if failed, ok := errors.AsType[*url.Error](err); ok {
		return fmt.Errorf("cannot talk to the broker at %s: %w", c.URL, failed.Err)
	}
	return err
}
