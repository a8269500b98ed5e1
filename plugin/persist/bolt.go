package persist

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"math"
	"os"
	"runtime/debug"
	"slices"
	"strconv"
	"strings"
	"time"

	stored "github.com/mochi-mqtt/server/v2/hooks/storage"
	"github.com/mochi-mqtt/server/v2/packets"
	"go.etcd.io/bbolt"
	bolterrors "go.etcd.io/bbolt/errors"

	"github.com/keepwatch/keepwatch/internal/topic"
	"github.com/keepwatch/keepwatch/plugin/internal/durable"
)

// isBolt looks for bolt's magic number, which follows the header of its first page.
func isBolt(path string) (bool, error) {
	f, err := os.Open(path)
	if err != nil {
		return false, err
	}
	defer f.Close()
	var magic [4]byte
	if _, err := f.ReadAt(magic[:], 16); err != nil && !errors.Is(err, io.EOF) {
		return false, err
	}
	return binary.NativeEndian.Uint32(magic[:]) == 0xED0CDAED, nil
}

// migrate replaces a file of mochi's bolt hook with a state file. The path leads to
// one or the other at every moment, so after a crash it is done again or is complete.
func (f *file) migrate() error {
	old, err := readBolt(f.path)
	if err != nil {
		return err
	}
	content, err := old.convert(time.Now())
	if err != nil {
		return damaged(err)
	}
	if err := f.keepOriginal(); err != nil {
		return err
	}
	if err := f.draft(content); err != nil {
		return err
	}
	if err := f.install(); err != nil {
		return err
	}
	f.log.Warn("migrated MQTT state from bolt to SQLite", "file", f.path, "original", f.path+originalSuffix,
		"sessions", len(content.Sessions), "queued", len(content.Deliveries), "retained", len(content.Retained))
	return nil
}

// keepOriginal gives the file a second name, unless a migration that was cut short has.
func (f *file) keepOriginal() error {
	original := f.path + originalSuffix
	err := os.Link(f.path, original)
	if errors.Is(err, fs.ErrExist) {
		a, _ := os.Stat(f.path)
		b, _ := os.Stat(original)
		if !os.SameFile(a, b) {
			return fmt.Errorf("this bolt file is to be migrated and kept as %s, which exists; move that away", original)
		}
	} else if err != nil {
		return err
	}
	return syncDir(original)
}

// boltState is what mochi's bolt hook stores.
type boltState struct {
	clients            []stored.Client
	subscriptions      []stored.Subscription
	inflight, retained []stored.Message
}

func readBolt(path string) (s boltState, err error) {
	// bolt maps its file and trusts it, so damage shows as a panic or a fault.
	defer debug.SetPanicOnFault(debug.SetPanicOnFault(true))
	defer func() {
		if cause := recover(); cause != nil {
			err = damaged(fmt.Errorf("%v", cause))
		}
	}()
	db, err := bbolt.Open(path, 0, &bbolt.Options{ReadOnly: true, Timeout: 250 * time.Millisecond})
	if errors.Is(err, bolterrors.ErrTimeout) {
		return s, errors.New("an older broker is using it; stop that one first")
	} else if err != nil {
		return s, damaged(err)
	}
	defer db.Close()

	err = db.View(func(tx *bbolt.Tx) error {
		bucket := tx.Bucket([]byte("mochi"))
		switch {
		case tx.Size() > sizeOf(path):
			return errors.New("it has been cut short")
		case bucket == nil:
			return errors.New("it is a bolt file, but not mochi's")
		}
		return bucket.ForEach(s.add)
	})
	if err != nil {
		return s, damaged(err)
	}
	return s, nil
}

func (s *boltState) add(key, value []byte) error {
	switch prefix, _, _ := strings.Cut(string(key), "_"); prefix {
	case stored.ClientKey:
		return appendJSON(&s.clients, value)
	case stored.SubscriptionKey:
		return appendJSON(&s.subscriptions, value)
	case stored.InflightKey:
		return appendJSON(&s.inflight, value)
	case stored.RetainedKey:
		return appendJSON(&s.retained, value)
	case stored.SysInfoKey:
		return nil
	}
	return fmt.Errorf("unknown key %.40q", key)
}

func appendJSON[R any](records *[]R, value []byte) error {
	var record R
	err := json.Unmarshal(value, &record)
	*records = append(*records, record)
	return err
}

// convert returns the changes that fill an empty file. bolt does not say when a client
// left, so every session's expiry starts now. Nor does it say whether a will has been
// published, so none is taken.
func (s *boltState) convert(now time.Time) (*durable.Changes, error) {
	var (
		c        durable.Changes
		id       int64
		sessions = map[string]int64{} // records of any other client are left over, and were never restored
	)
	for _, cl := range s.clients {
		expiry := cl.Properties.SessionExpiryInterval
		if cl.ProtocolVersion < 5 && !cl.Clean {
			expiry = math.MaxUint32
		}
		if expiry == 0 {
			continue
		}
		id++
		sessions[cl.ID] = id
		c.Sessions.Insert(id, &durable.Session{
			ID: id, Clean: cl.Clean, Expiry: expiry, LeftAt: now.UnixMilli(),
			Client: durable.Client{ID: cl.ID, Username: string(cl.Username), Remote: cl.Remote, Listener: cl.Listener, Version: cl.ProtocolVersion},
		})
	}
	for _, sub := range s.subscriptions {
		key := durable.SubscriptionKey{Session: sessions[sub.Client], Filter: sub.Filter}
		// mochi also kept those that it refused, and filters such as a+, which match nothing.
		if _, _, valid := topic.SplitShared(sub.Filter); valid && key.Session != 0 && sub.Qos <= 2 {
			c.Subscriptions.Insert(key, &durable.Subscription{
				SubscriptionKey: key, Identifier: int32(sub.Identifier), QoS: sub.Qos,
				RetainHandling: sub.RetainHandling, NoLocal: sub.NoLocal, RetainAsPublished: sub.RetainAsPublished,
			})
		}
	}

	for i, m := range s.inflight { // only the key has the packet id
		packetID, err := strconv.ParseUint(m.ID[strings.LastIndex(m.ID, ":")+1:], 10, 16)
		if err != nil {
			return nil, err
		}
		s.inflight[i].PacketID = uint16(packetID)
	}
	slices.SortStableFunc(s.inflight, byAge)
	for _, m := range s.inflight {
		id += 2 // one for the message
		// Any of them may have been sent, and so keeps its packet id.
		d := durable.Delivery{ID: id, Session: sessions[m.Client], PacketID: m.PacketID, QoS: 2, Sent: true}
		switch {
		case d.Session == 0:
		case m.FixedHeader.Type == packets.Pubrec:
			receipt := durable.Receipt{Session: d.Session, PacketID: m.PacketID}
			c.Receipts.Insert(receipt, &receipt)
		case m.FixedHeader.Type == packets.Pubrel:
			c.Deliveries.Insert(d.ID, &d)
		case m.FixedHeader.Type == packets.Publish:
			d.Message, d.QoS, d.Retain = id-1, m.FixedHeader.Qos, m.FixedHeader.Retain
			d.Identifiers = encodeProperties(packets.Properties{SubscriptionIdentifier: m.Properties.SubscriptionIdentifier})
			c.Messages.Insert(d.Message, convertMessage(d.Message, m))
			c.Deliveries.Insert(d.ID, &d)
		}
	}

	slices.SortStableFunc(s.retained, byAge)
	for _, m := range s.retained {
		id++
		c.Retained.Insert(id, convertMessage(id, m))
	}
	return &c, nil
}

func byAge(a, b stored.Message) int {
	return cmp.Or(cmp.Compare(a.Created, b.Created), int(int16(a.PacketID-b.PacketID))) // which may wrap
}

func convertMessage(id int64, m stored.Message) *durable.Message {
	p := m.Properties
	converted := &durable.Message{
		ID: id, Topic: m.TopicName, Payload: m.Payload, Origin: m.Origin, CreatedAt: m.Created * 1000,
		QoS: m.FixedHeader.Qos, Retain: m.FixedHeader.Retain,
		Properties: encodeProperties(packets.Properties{
			PayloadFormat: p.PayloadFormat, PayloadFormatFlag: p.PayloadFormat != 0, // bolt has only the value
			ContentType: p.ContentType, ResponseTopic: p.ResponseTopic, CorrelationData: p.CorrelationData, User: p.User,
		}),
	}
	if p.MessageExpiryInterval > 0 {
		converted.ExpiresAt = converted.CreatedAt + int64(p.MessageExpiryInterval)*1000
	}
	return converted
}

func encodeProperties(p packets.Properties) string {
	var b bytes.Buffer
	p.Encode(packets.Publish, packets.Mods{AllowResponseInfo: true}, &b, 0)
	_, _, _ = packets.DecodeLength(&b) // takes off the length, which has just been written
	return b.String()
}
