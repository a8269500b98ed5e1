package config

import (
	"cmp"
	"errors"
	"fmt"
	"time"

	"github.com/keepwatch/keepwatch/internal/when"
	"github.com/keepwatch/keepwatch/plugin/alert"
	"github.com/keepwatch/keepwatch/plugin/alert/alertmanager"
	"github.com/keepwatch/keepwatch/plugin/alert/notify"
	"github.com/keepwatch/keepwatch/plugin/alert/webhook"
)

// Alerts say which problems are told, and to whom.
type Alerts []Alert

func (all Alerts) validate() (string, error) {
	named := map[string]bool{}
	for i, a := range all {
		if named[a.Name] {
			return fmt.Sprintf("[%d].name", i), fmt.Errorf("an earlier entry is named %q: give each its own name", a.Name)
		}
		named[a.Name] = true
	}
	return "", nil
}

// An Alert is an [alert.Entry], and where the URLs of its receivers are.
type Alert struct {
	Name     string            `key:"name"`
	Kinds    []alert.Kind      `key:"kinds" oneof:"offline stale overdue never_seen flapping id_conflict refused incident broker"`
	Group    string            `key:"group"`
	Groups   []string          `key:"groups"`
	ClientID string            `key:"client_id"`
	Labels   map[string]string `key:"labels"`
	For      HoldDown          `key:"for"`

	Webhook              string `key:"webhook"`
	WebhookFile          Path   `key:"webhook_file"`
	WebhookVariable      string `key:"webhook_variable"`
	Secret               string `key:"secret"`
	SecretFile           Path   `key:"secret_file"`
	SecretVariable       string `key:"secret_variable"`
	Alertmanager         string `key:"alertmanager"`
	AlertmanagerFile     Path   `key:"alertmanager_file"`
	AlertmanagerVariable string `key:"alertmanager_variable"`
	Notify               string `key:"notify"`
	NotifyFile           Path   `key:"notify_file"`
	NotifyVariable       string `key:"notify_variable"`
}

// A HoldDown is an [alert.Entry]'s For, in which a written 0 means none.
type HoldDown time.Duration

// UnmarshalText reads a duration.
func (h *HoldDown) UnmarshalText(text []byte) error {
	d, err := when.Duration(string(text))
	*h = HoldDown(cmp.Or(d, alert.AtOnce))
	return err
}

func (a *Alert) secrets() (hook, signing, manager, service secretSetting) {
	return secretSetting{"webhook", a.Webhook, a.WebhookFile, a.WebhookVariable},
		secretSetting{"secret", a.Secret, a.SecretFile, a.SecretVariable},
		secretSetting{"alertmanager", a.Alertmanager, a.AlertmanagerFile, a.AlertmanagerVariable},
		secretSetting{"notify", a.Notify, a.NotifyFile, a.NotifyVariable}
}

func (a *Alert) validate() (string, error) {
	a.Name = cmp.Or(a.Name, "default")
	hook, signing, manager, service := a.secrets()
	for _, s := range []secretSetting{hook, signing, manager, service} {
		if key, err := s.validate(); err != nil {
			return key, err
		}
	}
	switch {
	case signing.sources() > 0 && hook.sources() == 0:
		return signing.source(), errors.New("only a webhook is signed, and this entry has none")
	case a.Group != "" && a.Groups != nil:
		return "groups", errors.New("want only one of group and groups")
	}
	return "", alert.Options{Entries: []alert.Entry{a.entry()}}.Validate()
}

// entry leaves out the receivers.
func (a *Alert) entry() alert.Entry {
	e := alert.Entry{Name: a.Name, Kinds: a.Kinds, Groups: a.Groups, ClientID: a.ClientID, Labels: a.Labels, For: time.Duration(a.For)}
	if a.Group != "" {
		e.Groups = []string{a.Group}
	}
	return e
}

// receivers reads the secrets. With an error it returns the key at fault.
func (a *Alert) receivers() (all []alert.Receiver, key string, err error) {
	hook, signing, manager, service := a.secrets()
	signingSecret, err := signing.load()
	if err != nil {
		return nil, signing.source(), err
	}
	for _, r := range []struct {
		url  secretSetting
		open func(url string) (alert.Receiver, error)
	}{
		{hook, func(url string) (alert.Receiver, error) { return webhook.New(url, signingSecret) }},
		{manager, func(url string) (alert.Receiver, error) { return alertmanager.New(url) }},
		{service, func(url string) (alert.Receiver, error) { return notify.New(url) }},
	} {
		if r.url.sources() == 0 {
			continue
		}
		url, err := r.url.load()
		if err != nil {
			return nil, r.url.source(), err
		}
		receiver, err := r.open(url)
		if errors.Is(err, webhook.ErrSecret) {
			return nil, signing.source(), err
		} else if err != nil {
			return nil, r.url.source(), err
		}
		all = append(all, receiver)
	}
	return all, "", nil
}

// Heartbeat is the URL that is called while all is well.
type Heartbeat struct {
	URL     string        `key:"url"`
	URLFile Path          `key:"url_file"`
	Every   time.Duration `key:"every"`
}

func (h Heartbeat) url() secretSetting { return secretSetting{"url", h.URL, h.URLFile, ""} }

func (h Heartbeat) validate() (string, error) {
	if h.Every < time.Second {
		return "every", errors.New("want 1s or more")
	}
	if h.url().sources() > 1 {
		return "url_file", errors.New("want only one of url and url_file")
	}
	return "", nil
}

// pinger returns nil if there is no URL.
func (h Heartbeat) pinger() (alert.Pinger, error) {
	url, err := h.url().load()
	if url == "" {
		return nil, err
	}
	return webhook.NewHeartbeat(url)
}

// AlertOptions reads the secrets of the alerts. It connects to nothing.
func (c *Config) AlertOptions() (opts alert.Options, err error) {
	opts = alert.Options{DashboardURL: c.HTTP.PublicURL, HeartbeatEvery: c.Heartbeat.Every}
	for i, a := range c.Alerts {
		receivers, key, err := a.receivers()
		if err != nil {
			return alert.Options{}, c.Blame(fmt.Sprintf("alerts[%d].%s", i, key), err)
		}
		e := a.entry()
		e.Receivers = receivers
		opts.Entries = append(opts.Entries, e)
	}
	opts.Heartbeat, err = c.Heartbeat.pinger()
	if err != nil {
		return alert.Options{}, c.Blame("heartbeat."+c.Heartbeat.url().source(), err)
	}
	return opts, nil
}

// secretVariables returns the variables that the settings name.
func (c *Config) secretVariables() (names []string) {
	for _, t := range c.HTTP.Tokens {
		names = append(names, t.SecretVariable)
	}
	for _, a := range c.Alerts {
		names = append(names, a.WebhookVariable, a.SecretVariable, a.AlertmanagerVariable, a.NotifyVariable)
	}
	return names
}
