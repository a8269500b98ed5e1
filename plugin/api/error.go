package api

import (
	"context"
	"errors"
	"fmt"
	"net/http"

	"github.com/keepwatch/keepwatch/internal/lockwire"
	"github.com/keepwatch/keepwatch/plugin"
	"github.com/keepwatch/keepwatch/storage"
	"github.com/keepwatch/keepwatch/storage/analysis"
)

// An Error is a refused or failed request. Every answer that is not a success
// has the body {"error": {"code": …, "message": …}}.
type Error struct {
	Status  int    `json:"-"`       // the HTTP status
	Code    string `json:"code"`    // for programs, such as "not_connected"
	Message string `json:"message"` // for people

	Near   []string        `json:"near,omitempty"`   // known ids or groups that resemble an unknown one, or the ids that share a name
	Node   string          `json:"node,omitempty"`   // the "other_broker" that has the client
	Holder *lockwire.Grant `json:"holder,omitempty"` // of a lock that was refused as "held"
}

func (e *Error) Error() string { return e.Message }

// Is matches the errors of package plugin, which so survive a trip through [Client].
func (e *Error) Is(target error) bool {
	for _, c := range causes {
		if c.code == e.Code && errors.Is(c.err, target) {
			return true
		}
	}
	return false
}

// Unwrap returns the error of package lock that e stands for, if any.
func (e *Error) Unwrap() error { return lockwire.Cause(e.Code, e.Holder) }

type errorBody struct {
	Error *Error `json:"error"`
}

// causes are the errors from below that have a code of their own.
var causes = []struct {
	err    error
	status int
	code   string
}{
	{storage.ErrUnknownDevice, http.StatusNotFound, "unknown_device"},
	{storage.ErrUnknownGroup, http.StatusNotFound, "unknown_group"},
	{analysis.ErrUnknownIncident, http.StatusNotFound, "unknown_incident"},
	{analysis.ErrIncidentEnded, http.StatusConflict, "incident_ended"},
	{storage.ErrBadQuery, http.StatusBadRequest, "bad_request"},
	{plugin.ErrNotConnected, http.StatusConflict, "not_connected"},
	{plugin.ErrConnected, http.StatusConflict, "still_connected"},
	{plugin.ErrListed, http.StatusConflict, "in_inventory"},
	{storage.ErrBadMute, http.StatusBadRequest, "bad_mute"},
	{storage.ErrNotMuted, http.StatusConflict, "not_muted"},
	{storage.ErrTooManyMutes, http.StatusConflict, "too_many_mutes"},
	{context.DeadlineExceeded, http.StatusServiceUnavailable, "too_slow"},
}

func refuse(status int, code, format string, args ...any) *Error {
	return &Error{Status: status, Code: code, Message: fmt.Sprintf(format, args...)}
}

func badRequest(format string, args ...any) *Error {
	return refuse(http.StatusBadRequest, "bad_request", format, args...)
}

func busy(what string) *Error {
	return refuse(http.StatusServiceUnavailable, "busy", "too many %s at once; try again shortly", what)
}

func asError(err error) *Error {
	if e, ok := errors.AsType[*Error](err); ok {
		return e
	}
	e := refuse(http.StatusInternalServerError, "internal", "%v", err)
	for _, c := range causes {
		if errors.Is(err, c.err) {
			e.Status, e.Code = c.status, c.code
		}
	}
	if unknown, ok := errors.AsType[*storage.UnknownDeviceError](err); ok {
		e.Near = unknown.Near
	}
	if unknown, ok := errors.AsType[*storage.UnknownGroupError](err); ok {
		e.Near = unknown.Near
	}
	if ambiguous, ok := errors.AsType[*storage.AmbiguousNameError](err); ok {
		e.Near = ambiguous.ClientIDs
	}
	return e
}

func writeError(w http.ResponseWriter, err error) {
	e := asError(err)
	switch e.Status {
	case http.StatusUnauthorized:
		w.Header().Set("WWW-Authenticate", `Bearer realm="keepwatch"`)
	case http.StatusServiceUnavailable:
		w.Header().Set("Retry-After", "1")
	}
	writeJSON(w, e.Status, errorBody{e})
}
