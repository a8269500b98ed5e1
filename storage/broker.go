package storage

import (
	"context"
	"slices"
	"time"

	"github.com/keepwatch/keepwatch/storage/internal/brokerrun"
	"github.com/keepwatch/keepwatch/storage/internal/column"
)

// A BrokerStatus says whether any broker is running on the audit.
type BrokerStatus struct {
	Running  bool
	Crashed  bool // none is running, and the last did not stop in good order
	Restored bool // none is running, and this is a backup that was taken while the last was

	// These are of the latest run that is running, or else of the last to end.
	// They are zero if there has been none.
	Node        string
	StartedAt   time.Time
	AliveAt     time.Time // when it last wrote
	LostRecords int64
}

// Broker returns the status of the audit's brokers.
func (s *Store) Broker(ctx context.Context) (b BrokerStatus, err error) {
	defer s.Source().Explain(&err, "the broker's status")
	runs, err := s.Runs(ctx)
	if len(runs) == 0 {
		return b, err
	}
	r := runs[len(runs)-1]
	for _, other := range slices.Backward(runs) {
		if other.To() > r.To() && s.Shared() {
			r = other
		}
	}
	return BrokerStatus{r.Running, !r.Running && !r.Stopped, r.Restored, r.Node, r.Started, r.Alive, r.Lost}, nil
}

// Runs returns every start of a broker, by id. It is for package analysis.
func (s *Store) Runs(ctx context.Context) ([]brokerrun.Record, error) {
	dead, err := s.deadRuns(ctx)
	if err != nil {
		return nil, err
	}
	runs, err := brokerrun.All(ctx, s.db.Reader())
	if err != nil {
		return nil, err
	}
	migrated, err := s.Source().Has(ctx, 2)
	if migrated {
		err = brokerrun.MarkRestored(ctx, s.db.Reader(), runs)
	} else if err == nil {
		err = brokerrun.MarkRestoredAtVersion1(ctx, s.db.Reader(), runs)
	}
	var covered int64 = column.FirstMilli
	for i := range runs {
		r := &runs[i]
		r.Running = !r.Stopped && !r.ClosedOut && !slices.Contains(dead, r.ID)
		r.Alone = covered <= r.From() && (i+1 == len(runs) || r.To() <= runs[i+1].From())
		covered = max(covered, r.To())
	}
	return runs, err
}
