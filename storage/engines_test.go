package storage_test

import (
	"path"
	"reflect"
	"runtime"
	"strings"
	"testing"
)

// TestOnPostgres runs again the tests that need neither a file nor a fake clock.
// Under this name, newAudit gives them PostgreSQL.
func TestOnPostgres(t *testing.T) {
	for _, test := range []func(*testing.T){
		TestQueriesAgreeWithANaiveFilter,
		TestQueryErrorEndsTheSequence,
		TestDevicesAgreeWithANaiveFilter,
		TestADeviceIsAsFreshAsItsSession,
		TestSeqRisesAcrossACrash,
		TestBadDeviceQueries,
		TestWavesOfTimeoutsAreOneIncident,
		TestDevicesWithoutAGroupShareTheirHost,
		TestTheBrokersOwnIncidents,
		TestAConnectionIsLostWhenItCloses,
		TestAnObservedTimeoutAndTheEndOfItsSessionAreOneSilence,
		TestATakeoverAfterASilenceIsAnOutage,
		TestForgettingAndRegroupingLeaveThePast,
		TestToolsAreNotDevices,
		TestUptimeOfAHistoryWorkedOutByHand,
		TestFleetAndTimelinesAgreeWithUptime,
		TestNobodyIsUpAfterACrash,
		TestTheGraceAfterARestartOutlastsShortRuns,
		TestAnUnknownIDSuggestsNearOnes,
		TestFollowingAndCountingTimeouts,
		TestPruneDeletesOnlyWhatEndedBefore,
		TestInterruptedPruneReportsItsProgress,
		TestARefusedRecordDoesNotStopTheOthers,
		TestCopyTakesATableOfALaterSchemaForEmpty,
		TestOddRecordsAreWritten,
		TestStopWritesWhatManyGoroutinesRecorded,
		TestNegativeOptionsAreRefused,
	} {
		name := path.Ext(runtime.FuncForPC(reflect.ValueOf(test).Pointer()).Name())
		t.Run(strings.TrimPrefix(name, ".Test"), test)
	}
}
