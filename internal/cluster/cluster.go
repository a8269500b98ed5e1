// Package cluster has the limits and the session ids of brokers that share a database.
package cluster

import "time"

// MaxText is the most bytes that a shared store keeps of a name or a client id. It
// records longer text, or bytes that are not text, by a stand-in.
const MaxText = 2048

// MaxBrokers can run at once. Each has a slot, which is its run's id modulo this.
const MaxBrokers = 256

const idTick = 64 * time.Microsecond

var idEpoch = time.Date(2026, 1, 1, 0, 0, 0, 0, time.UTC)

// SessionID returns an id above last for a session that a run begins now.
//
// It is the time in ticks, followed by the run's slot. That keeps ids in order across
// brokers, and below 2^53 until the year 2097. A broker that begins more than 15,625
// sessions in a second borrows from the next.
func SessionID(last int64, now time.Time, run int64) int64 {
	return max(last/MaxBrokers+1, int64(now.Sub(idEpoch)/idTick))*MaxBrokers + run%MaxBrokers
}

// SessionTime returns when a session began, by its id.
func SessionTime(id int64) time.Time { return idEpoch.Add(time.Duration(id/MaxBrokers) * idTick) }
