package notify

import (
	"context"
	"crypto/tls"
	"fmt"
	"io"
	"mime"
	"net"
	"net/http"
	"net/http/httptest"
	"net/mail"
	"net/textproto"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/keepwatch/keepwatch/plugin/alert"
)

const (
	uuid    = "11111111-2222-3333-4444-555555555555"
	hostile = "<!channel> @everyone *b* _i_ `c` [t](http://x) <b>\r\nBcc: x"
)

var sample = alert.Alert{ID: 7, Text: "pump_7 and " + hostile + " are away.", Link: "https://k.example/#/d?id=@here"}

// urls are of services whose HOST is a stand-in's. Every secret has "hunter2" in it.
var urls = map[string]string{
	"slack":      "slack://hook:T00000000-B00000000-hunter2XXXXXXXXXXXXXXXXX@webhook",
	"slack api":  "slack://xoxb:123456789012-1234567890123-hunter2XXXXXXXXXXXXXXXXX@C001CH4NN3L",
	"telegram":   "telegram://12345:hunter2@telegram?chats=42&parsemode=MarkdownV2",
	"teams":      "teams+https://contoso.webhook.office.com/webhookb2/" + uuid + "@" + uuid + "/IncomingWebhook/" + strings.Repeat("a", 32) + "/" + uuid + "/hunter2",
	"ntfy":       "ntfy://:hunter2@HOST/hunter2?disabletlsverification=yes",
	"gotify":     "gotify://HOST/Ahunter2hunter2?insecureskipverify=yes",
	"generic":    "generic+https://HOST/hunter2?key=hunter2",
	"rocketchat": "rocketchat://HOST/hunter2/hunter2",
}

// standIn serves every request of the default transport, whatever its host.
func standIn(t *testing.T, handler http.HandlerFunc) *httptest.Server {
	server := httptest.NewTLSServer(handler)
	before := http.DefaultTransport
	http.DefaultTransport = &http.Transport{
		TLSClientConfig: &tls.Config{InsecureSkipVerify: true}, //nolint:gosec // it stands in for any host
		DialContext: func(ctx context.Context, network, _ string) (net.Conn, error) {
			return new(net.Dialer).DialContext(ctx, network, server.Listener.Addr().String())
		},
	}
	GuardDefaultTransport()
	t.Cleanup(func() {
		server.Close()
		http.DefaultTransport = before
	})
	return server
}

func receiver(t *testing.T, url string, host net.Addr) *Receiver {
	r, err := New(strings.Replace(url, "HOST", host.String(), 1))
	require.NoError(t, err)
	return r
}

func TestNamesStayTextOnEveryService(t *testing.T) {
	for name, url := range urls {
		t.Run(name, func(t *testing.T) {
			bodies := make(chan string, 1)
			server := standIn(t, func(w http.ResponseWriter, r *http.Request) {
				body, _ := io.ReadAll(r.Body)
				bodies <- string(body)
				if r.Host != "hooks.slack.com" {
					_, _ = io.WriteString(w, `{"ok":true}`)
				}
			})
			require.NoError(t, receiver(t, url, server.Listener.Addr()).Send(t.Context(), sample))
			body := <-bodies
			assert.Contains(t, body, "pump_7 and")
			assert.Contains(t, body, "https://k.example/#/d?id=%40here")
			for _, markup := range []string{"<", `\u003c`, "@everyone", "*", "_i_", "`", "[t]", "http://x", "parse_mode"} {
				assert.NotContains(t, body, markup)
			}
		})
	}
}

func TestEveryServiceReportsFailureAndFollowsNoRedirect(t *testing.T) {
	for name, url := range urls {
		for status, want := range map[int]string{307: "redirects are not followed", 302: "redirects are not followed", 502: "answered 502", 0: "refused"} {
			t.Run(fmt.Sprint(name, " ", status), func(t *testing.T) {
				server := standIn(t, func(w http.ResponseWriter, r *http.Request) {
					assert.NotEqual(t, "/elsewhere", r.URL.Path)
					w.Header().Set("Location", "/elsewhere")
					w.WriteHeader(status)
					_, _ = io.WriteString(w, r.URL.String())
				})
				if status == 0 {
					server.Close()
				}
				err := receiver(t, url, server.Listener.Addr()).Send(t.Context(), sample)
				require.ErrorContains(t, err, want)
				assert.NotContains(t, err.Error(), "hunter2")
			})
		}
	}
}

func TestRetryAfterIsPassedOn(t *testing.T) {
	server := standIn(t, func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Retry-After", "30")
		w.WriteHeader(http.StatusTooManyRequests)
	})
	for _, name := range []string{"slack", "telegram", "ntfy"} {
		var busy *alert.BusyError
		require.ErrorAs(t, receiver(t, urls[name], server.Listener.Addr()).Send(t.Context(), sample), &busy, name)
		assert.Equal(t, 30*time.Second, busy.RetryAfter)
	}
}

func TestBadURLsAreRefusedUnquoted(t *testing.T) {
	_, err := New(urls["slack"])
	require.ErrorContains(t, err, "GuardDefaultTransport")

	standIn(t, func(http.ResponseWriter, *http.Request) { t.Error("New has sent a request") })
	for _, url := range []string{
		"hunter2", "hunter2://x", "https://hunter2", "slack://hunter2@x", "smtp://u:hunter2@a b", "telegram://hunter2@telegram",
		"teams+https://hunter2", "ntfy://127.0.0.1/t?priority=hunter2", "slack+https://hunter2", "logger://",
	} {
		_, err := New(url)
		require.Error(t, err, url)
		assert.NotContains(t, err.Error(), "hunter2")
	}
	_, err = New("matrix://user:hunter2@127.0.0.1:1")
	assert.NoError(t, err)
}

// mailServer hands each connection to serve, and returns a receiver that mails to it.
func mailServer(t *testing.T, serve func(*textproto.Conn)) *Receiver {
	l, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	var serving sync.WaitGroup
	t.Cleanup(func() {
		l.Close()
		serving.Wait()
	})
	serving.Go(func() {
		for conn, err := l.Accept(); err == nil; conn, err = l.Accept() {
			serving.Go(func() {
				defer conn.Close()
				serve(textproto.NewConn(conn))
			})
		}
	})
	return receiver(t, "smtp://HOST/?from=keepwatch@example.com&to=ops@example.com", l.Addr())
}

func TestNameCannotAddAMailHeader(t *testing.T) {
	mails := make(chan string, 1)
	r := mailServer(t, func(c *textproto.Conn) {
		_ = c.PrintfLine("220 ready")
		for line, err := c.ReadLine(); err == nil && line != "QUIT"; line, err = c.ReadLine() {
			if line == "DATA" {
				_ = c.PrintfLine("354 go on")
				text, _ := c.ReadDotBytes()
				mails <- string(text)
			}
			_ = c.PrintfLine("250 ok")
		}
		_ = c.PrintfLine("221 bye")
	})
	require.NoError(t, r.Send(t.Context(), sample))
	m, err := mail.ReadMessage(strings.NewReader(<-mails))
	require.NoError(t, err)
	assert.Empty(t, m.Header.Get("Bcc"))
	subject, err := new(mime.WordDecoder).DecodeHeader(m.Header.Get("Subject"))
	require.NoError(t, err)
	assert.Contains(t, subject, "pump_7 and ‹!channel›")
	body, _ := io.ReadAll(m.Body)
	assert.Contains(t, string(body), "are away.")
}

func TestCallsThatHangAreLeftBehindAndBounded(t *testing.T) {
	r := mailServer(t, func(*textproto.Conn) { <-t.Context().Done() })
	ended, cancel := context.WithCancel(t.Context())
	cancel()
	for range maxCalls {
		require.ErrorIs(t, r.Send(ended, sample), context.Canceled)
	}
	assert.ErrorContains(t, r.Send(t.Context(), sample), "still unanswered")
}
