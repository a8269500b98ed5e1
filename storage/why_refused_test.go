package storage_test

import (
	"strings"
	"testing"
	"time"
	"unicode"

	"github.com/stretchr/testify/assert"

	"github.com/keepwatch/keepwatch/storage"
)

func counted(client, from, to string, count int64) storage.Tally {
	return storage.Tally{ClientID: client, RemoteAddr: "10.0.4.7:50113", FirstAt: at(from), LastAt: at(to), Count: count}
}

func (s *story) refuse(n storage.Tally, reason storage.RefusalReason, detail string) {
	s.run.Refused(s.run.NextSessionID(), storage.Refusal{Tally: n, Reason: reason, Detail: detail})
}

// act records what an operator did to a client, and dates it.
func (s *story) act(kind storage.ActionKind, client, actor, offset string) {
	s.run.Acted(storage.Action{Actor: actor, RemoteAddr: "10.9.9.9:4000", Kind: kind, TargetKind: storage.TargetClient, Target: client})
	s.flush()
	s.exec(`UPDATE actions SET acted_at = $1 WHERE id = (SELECT max(id) FROM actions)`, at(offset).Format(time.DateTime+".000"))
}

func TestWhySaysRefused(t *testing.T) {
	s := newStory(t)
	s.refuse(counted("new", "1h", "1h59m", 20), storage.RefusedPassword, "wrong password")
	s.refuse(counted("new", "2h", "2h", 1), storage.RefusedPassword, "wrong password")
	s.stay("locked-out", "0", "1h", storage.EndDisconnect)
	s.refuse(counted("locked-out", "2h", "2h", 1), storage.RefusedLimit, "")
	s.stay("mended", "3h", "", "")
	s.refuse(counted("mended", "1h", "2h", 5), storage.RefusedPassword, "")
	s.stay("copied", "0", "", "")
	s.refuse(counted("copied", "1h", "2h", 5), storage.RefusedPassword, "")
	s.stay("expired", "0", "1h", storage.EndConnectionLost)
	s.refuse(counted("", "1h1m", "2h", 9), storage.RefusedCertificate, "it has expired")
	s.flush()

	assert.Equal(t, "new was refused, and has no session on record. "+
		"It was refused 21 times between 01:00:00 UTC and 02:00:00, from 10.0.4.7: password (wrong password).", s.tell("new"))
	assert.Contains(t, s.tell("locked-out"), "It was refused once, at 02:00:00, from 10.0.4.7: limit.")
	assert.NotContains(t, s.tell("mended"), "refused")
	assert.Contains(t, s.tell("copied"), "Another connection with its id was refused 5 times")
	assert.Contains(t, s.tell("expired"), "A client at its address, which gave no id, was refused 9 times between 01:01:00 and 02:00:00, from 10.0.4.7: certificate (it has expired).")
}

func TestWhyTellsWhatWasDoneToADevice(t *testing.T) {
	s := newStory(t)
	s.stay("denied", "0", "", "")
	for i, topic := range []string{"a", "b", "c", "d", "d"} {
		s.run.Denied(int64(i+1), storage.Denial{Tally: counted("denied", "1m", (time.Duration(i+2) * time.Minute).String(), 2), Topic: topic})
	}
	s.run.BrokeProtocol(s.stay("rude", "0", "1h", storage.EndProtocolError), "a wildcard in a topic")
	s.run.BrokeProtocol(s.stay("nasty", "0", "1h", storage.EndProtocolError), "topic \x1b[2J\u202e")
	s.stay("kicked", "0", "1h", storage.EndKicked)
	s.act(storage.ActionKick, "kicked", "token:alice", "1h")
	s.stay("kicked", "2h", "3h", storage.EndKicked)
	s.flush()
	assert.Contains(t, s.tell("kicked"), "by the operator or the embedding program", "the earlier kick is not this one")
	s.act(storage.ActionKick, "kicked", "token:bob", "3h")
	s.run.DeviceForgotten("kicked", s.run.NextSessionID(), 99)
	s.act(storage.ActionForget, "kicked", "token:alice", "4h")

	assert.Contains(t, s.tell("denied"), "The ACL denied its publish to d 4 times between 00:01:00 and 00:06:00.")
	assert.Contains(t, s.tell("denied"), "It was also denied 1 other topic.")
	assert.Contains(t, s.tell("rude"), "for breaking a rule of MQTT or of the broker: a wildcard in a topic.")
	assert.Empty(t, strings.TrimFunc(s.tell("nasty"), unicode.IsPrint))
	assert.Contains(t, s.tell("kicked"), "It was kicked at 03:00:00, by token:bob from 10.9.9.9. It was forgotten at 04:00:00, by token:alice from 10.9.9.9.")
}
