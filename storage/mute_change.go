package storage

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/keepwatch/keepwatch/internal/when"
	"github.com/keepwatch/keepwatch/storage/internal/column"
	"github.com/keepwatch/keepwatch/storage/internal/stmt"
)

// Mutes are written beside the queue, so that whoever is told "muted" can rely on it
// after a crash. Both changes leave all time before the present as it was.

const (
	// MaxOpenMutes is how many mutes can be active or scheduled at once.
	MaxOpenMutes = 1000

	maxMuteLength = 366 * 24 * time.Hour // and the furthest ahead that one can begin
	maxMuteOfAll  = 7 * 24 * time.Hour
	maxMuteReason = 200 // bytes

	// muteSlack is the age up to which a start still means now, since a request takes
	// time and clocks differ.
	muteSlack = 5 * time.Second
)

// NoticeMutes names no device. It asks for [Run.OpenMutes] to be read again.
const NoticeMutes NoticeKind = "mutes"

// Errors about mutes.
var (
	ErrBadMute      = errors.New("bad request about a mute")
	ErrNotMuted     = errors.New("nothing to unmute")
	ErrTooManyMutes = fmt.Errorf("%d mutes are active or scheduled, which is the limit; mute a group in place of its devices", MaxOpenMutes)
)

// A badMute is [ErrBadMute] with a text of its own.
type badMute string

func (e badMute) Error() string { return string(e) }
func (e badMute) Unwrap() error { return ErrBadMute }

// A MuteRequest asks for a [Mute]. Exactly one of For and Until is set.
type MuteRequest struct {
	MuteTarget
	From   time.Time // the default is now
	For    time.Duration
	Until  time.Time
	Reason string
}

// Validate returns an error that wraps [ErrBadMute] unless exactly one field is set, to text.
func (t MuteTarget) Validate() error {
	if !storable(t.ClientID) || !storable(t.Group) {
		return badMute("an id or a group must be UTF-8, without a NUL")
	}
	switch t {
	case MuteTarget{}:
		return badMute("name a device or a group, or ask for all")
	case MuteTarget{ClientID: t.ClientID}, MuteTarget{Group: t.Group}, MuteTarget{All: true}:
		return nil
	}
	return badMute("name only one of a device, a group and all")
}

// resolve returns the mute that q asks for, if it is asked at now.
func (q MuteRequest) resolve(now time.Time) (Mute, error) {
	m := Mute{MuteTarget: q.MuteTarget, From: now, Until: q.Until, Reason: q.Reason, CreatedAt: now}
	if q.From.After(now) {
		m.From = column.Instant(q.From.UnixMilli())
	}
	if q.For != 0 {
		m.Until = m.From.Add(q.For)
	}
	m.Until = column.Instant(m.Until.UnixMilli())

	var fault string
	switch length := m.Until.Sub(m.From); {
	case (q.For == 0) == q.Until.IsZero():
		fault = "a mute needs either a length or an end"
	case !q.From.IsZero() && now.Sub(q.From) > muteSlack:
		fault = "a mute cannot begin in the past, and it is now " + now.Format(time.DateTime+" MST")
	case m.From.Sub(now) > maxMuteLength:
		fault = "a mute must begin within " + when.Format(maxMuteLength)
	case length <= 0:
		fault = "a mute must end after it begins, which is at " + m.From.Format(time.DateTime+" MST")
	case m.All && length > maxMuteOfAll:
		fault = "everything can be muted for at most " + when.Format(maxMuteOfAll)
	case length > maxMuteLength:
		fault = "a mute can last at most " + when.Format(maxMuteLength)
	case len(q.Reason) > maxMuteReason:
		fault = fmt.Sprintf("the reason has %d bytes, and can have at most %d", len(q.Reason), maxMuteReason)
	case !storable(q.Reason):
		fault = "the reason must be UTF-8, without a NUL"
	default:
		return m, q.Validate()
	}
	return Mute{}, badMute(fault)
}

func storable(text string) bool { return utf8.ValidString(text) && !strings.ContainsRune(text, 0) }

// Mute commits a mute in an actor's name, and tells the other brokers. For children,
// see [Mute.Children]; it is also set if the audit knows a child of the device.
func (r *Run) Mute(ctx context.Context, q MuteRequest, children bool, actor string) (m Mute, err error) {
	err = r.changeMutes(ctx, func(tx *sql.Tx, now time.Time, open []Mute) (err error) {
		m, err = q.resolve(now)
		if err != nil {
			return err
		}
		if len(open) >= MaxOpenMutes {
			return ErrTooManyMutes
		}
		m.MutedBy = actor
		return tx.QueryRowContext(ctx, `
			INSERT INTO mutes (`+muteColumns+`)
			VALUES ((SELECT coalesce(max(id), 0) + 1 FROM mutes), $1, $2 OR EXISTS (SELECT 1 FROM device_states WHERE gateway = $1), $3, $4, $5, $6, $7, $8, NULL)
			RETURNING id, children`,
			orNull(m.ClientID), children, orNull(m.Group), column.FormatTime(m.From), column.FormatTime(m.Until), m.Reason, column.FormatTime(now), actor,
		).Scan(&m.ID, &m.Children)
	})
	if err != nil {
		return Mute{}, err
	}
	return m, nil
}

// Unmute ends the active and scheduled mutes that match, tells the other brokers, and
// returns those mutes as they now are. If there are none, the error is [ErrNotMuted].
func (r *Run) Unmute(ctx context.Context, match func(Mute) bool, actor string) (ended []Mute, err error) {
	err = r.changeMutes(ctx, func(tx *sql.Tx, now time.Time, open []Mute) error {
		ended = slices.DeleteFunc(open, func(m Mute) bool { return !match(m) })
		if len(ended) == 0 {
			return ErrNotMuted
		}
		for i := range ended {
			m := &ended[i]
			m.Until, m.UnmutedBy = now, actor
			if m.From.After(now) {
				m.From = now
			}
			_, err := tx.ExecContext(ctx, `UPDATE mutes SET starts_at = $1, ends_at = $2, unmuted_by = $3 WHERE id = $4`,
				column.FormatTime(m.From), column.FormatTime(m.Until), actor, m.ID)
			if err != nil {
				return err
			}
		}
		return nil
	})
	if err != nil {
		return nil, err
	}
	return ended, nil
}

// changeMutes runs change in a transaction, while no other broker runs one.
func (r *Run) changeMutes(ctx context.Context, change func(tx *sql.Tx, now time.Time, open []Mute) error) error {
	err := r.store.update(ctx, func(tx *sql.Tx) error {
		if err := stmt.ExecIfAny(ctx, tx, r.store.traits.TakeTurn); err != nil {
			return err
		}
		now := column.Instant(r.Now().UnixMilli())
		open, err := openMutes(ctx, tx, now)
		if err != nil {
			return err
		}
		return change(tx, now, open)
	})
	if errors.Is(err, ErrBadMute) || errors.Is(err, ErrNotMuted) || errors.Is(err, ErrTooManyMutes) {
		return err
	}
	r.mode.Notify(Notice{Kind: NoticeMutes}) // also after a failure, which may have come after the commit
	if err != nil {
		return fmt.Errorf("write a mute to %s: %w", r.store.Name(), err)
	}
	return nil
}
