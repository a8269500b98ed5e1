package api

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"strconv"
	"time"

	"github.com/keepwatch/keepwatch/internal/lockwire"
	"github.com/keepwatch/keepwatch/keepalive/lock"
)

var _ lock.Locker = Client{}

// An acquire is repeated after a pause that doubles from the first of these, and
// is given up once that would pass the second.
const (
	firstPause = 25 * time.Millisecond
	lastPause  = 200 * time.Millisecond
)

// Acquire is [lock.Manager.Acquire], under the identity of the client's token.
//
// If the connection breaks, it asks again under the same request id, and so gets
// the grant whose answer was lost. If the broker stays out of reach, the error
// wraps [lock.ErrUnavailable]. A grant that nobody learns of expires by itself.
func (c Client) Acquire(ctx context.Context, r lock.Request) (lock.Grant, error) {
	if err := r.Validate(); err != nil {
		return lock.Grant{}, err
	}
	body := lockwire.Acquire{Owner: r.Owner, TTL: millis(r.TTL), RequestID: cmp.Or(r.ID, rand.Text())}
	until := time.Now().Add(r.Wait)
	for pause := firstPause; ; pause *= 2 {
		sent := time.Now()
		body.Wait = millis(max(0, until.Sub(sent)))
		g, err := c.grant(ctx, r.Name, "acquire", body)
		if err == nil {
			g.RequestID = body.RequestID
			return g, nil
		}
		if time.Since(sent) > time.Second && time.Now().Before(until) {
			pause = firstPause // it was in line, and something cut an idle connection
		}
		if _, broken := errors.AsType[*url.Error](err); !broken || pause > lastPause {
			return lock.Grant{}, err
		}
		select {
		case <-time.After(pause):
		case <-ctx.Done():
			return lock.Grant{}, ctx.Err()
		}
	}
}

// Renew is [lock.Manager.Renew].
func (c Client) Renew(ctx context.Context, g lock.Grant) (lock.Grant, error) {
	return c.grant(ctx, g.Name, "renew", lockwire.Claim{Owner: g.Owner, Token: g.Token})
}

// Release is [lock.Manager.Release].
func (c Client) Release(ctx context.Context, g lock.Grant) error {
	return c.postLock(ctx, g.Name, "release", lockwire.Claim{Owner: g.Owner, Token: g.Token}, nil)
}

// Revoke ends whatever grant a name has, and returns it. It needs an admin.
func (c Client) Revoke(ctx context.Context, name string) (lock.Grant, error) {
	return c.grant(ctx, name, "revoke", struct{}{})
}

// List returns all the held locks whose names start with prefix, with their
// waiters, in order of name. It reads page by page, so it is no snapshot.
func (c Client) List(ctx context.Context, prefix string) ([]lock.Lock, error) {
	var locks []lock.Lock
	query := url.Values{"prefix": {prefix}, "limit": {strconv.Itoa(maxLimit)}}
	for {
		var list struct {
			Items []heldLock
			Next  *string
		}
		if err := c.do(ctx, http.MethodGet, "locks?"+query.Encode(), nil, &list); err != nil {
			return nil, unanswered(err)
		}
		for _, item := range list.Items {
			locks = append(locks, item.lock())
		}
		if list.Next == nil {
			return locks, nil
		}
		query.Set("cursor", *list.Next)
	}
}

func (c Client) grant(ctx context.Context, name, action string, body any) (lock.Grant, error) {
	var g lockwire.Grant
	if err := c.postLock(ctx, name, action, body, &g); err != nil {
		return lock.Grant{}, err
	}
	return g.Grant(), nil
}

func (c Client) postLock(ctx context.Context, name, action string, body, answer any) error {
	// A name such as ".." would lead to another route, so only the name is in question.
	if err := (lock.Request{Name: name, Claimant: lock.Claimant{Owner: "-"}, TTL: lock.MinTTL}).Validate(); err != nil {
		return err
	}
	return unanswered(c.post(ctx, "locks/"+url.PathEscape(name)+"/"+action, body, answer))
}

// unanswered counts a failure that is not the broker's refusal as unavailable.
func unanswered(err error) error {
	if _, refused := errors.AsType[*Error](err); err == nil || refused {
		return err
	}
	return fmt.Errorf("%w: %w", lock.ErrUnavailable, err)
}
