package kube

import (
	"context"
	"errors"
	"strconv"
	"testing"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
)

// counterCell is a versioned value in memory, for the logic of Record. The tests of the fencer and the doctor cover
// the Lease and ConfigMap locations on a real API server.
type counterCell struct {
	data    string
	version int // 0 if the object does not exist
	// concurrentWrites is the number of saves that another writer precedes, each time adding 10.
	concurrentWrites int
}

type counterSnapshot struct {
	cell    *counterCell
	data    string
	version int
}

func (c *counterCell) readSnapshot(context.Context) (recordSnapshot, error) {
	return counterSnapshot{c, c.data, c.version}, nil
}

func (s counterSnapshot) getData() (data string, objectExists bool) { return s.data, s.version > 0 }

func (s counterSnapshot) compareAndSwap(ctx context.Context, data string) (recordSnapshot, error) {
	cell := s.cell
	if cell.concurrentWrites > 0 {
		value, _ := strconv.Atoi(cell.data)
		cell.data, cell.version, cell.concurrentWrites = strconv.Itoa(value+10), cell.version+1, cell.concurrentWrites-1
	}
	switch s.version {
	case cell.version:
		cell.data, cell.version = data, cell.version+1
		return cell.readSnapshot(ctx)
	case 0:
		return nil, apierrors.NewAlreadyExists(podResource, "a")
	}
	return nil, errConflict
}

func TestRecordStoreUpdate(t *testing.T) {
	errLimit := errors.New("limit reached")
	increment := func(value *int) error { *value++; return nil }
	incrementUpTo5 := func(value *int) error {
		if *value++; *value > 5 {
			return errLimit
		}
		return nil
	}
	parseInteger := func(data []byte) (int, error) { return strconv.Atoi(string(data)) }
	for name, test := range map[string]struct {
		cell         counterCell
		store        RecordStore[int]
		mutate       func(*int) error
		expectedData string
		expectedErr  error
	}{
		"create":                      {mutate: increment, expectedData: "1"},
		"create from NewValue":        {store: RecordStore[int]{NewValue: func() int { return 100 }, Decode: parseInteger}, mutate: increment, expectedData: "101"},
		"no change creates nothing":   {mutate: func(*int) error { return nil }},
		"update":                      {cell: counterCell{data: "4", version: 1}, mutate: increment, expectedData: "5"},
		"conflict on create":          {cell: counterCell{concurrentWrites: 1}, mutate: increment, expectedData: "11"},
		"conflicts on update":         {cell: counterCell{data: "4", version: 1, concurrentWrites: 2}, mutate: increment, expectedData: "25"},
		"mutate fails after conflict": {cell: counterCell{data: "4", version: 1, concurrentWrites: 1}, mutate: incrementUpTo5, expectedData: "14", expectedErr: errLimit},
		"conflict limit":              {cell: counterCell{concurrentWrites: 100}, mutate: increment, expectedData: strconv.Itoa(10 * maxConflictAttempts), expectedErr: ErrRecordConflict},
		"invalid JSON without Decode": {cell: counterCell{data: "{", version: 1}, mutate: increment, expectedData: "1"},
		"invalid JSON with Decode":    {cell: counterCell{data: "{", version: 1}, store: RecordStore[int]{Decode: parseInteger}, mutate: increment, expectedData: "{", expectedErr: strconv.ErrSyntax},
		"missing key with Decode":     {cell: counterCell{version: 1}, store: RecordStore[int]{Decode: parseInteger}, mutate: increment, expectedErr: strconv.ErrSyntax},
	} {
		test.store.Location = test.cell.readSnapshot
		if err := test.store.Update(t.Context(), test.mutate); !errors.Is(err, test.expectedErr) || test.cell.data != test.expectedData {
			t.Errorf("%s: got %q and %v, expected %q and %v", name, test.cell.data, err, test.expectedData, test.expectedErr)
		}
	}
}

func TestRecordSaveTracksItsOwnWritesOnly(t *testing.T) {
	var cell counterCell
	record, err := RecordStore[int]{Location: cell.readSnapshot}.Load(t.Context())
	if err != nil {
		t.Fatal(err)
	}
	for record.Value = 1; record.Value <= 2; record.Value++ {
		if err := record.Save(t.Context()); err != nil {
			t.Fatalf("save %d: %v", record.Value, err)
		}
	}
	cell.concurrentWrites = 1
	if err := record.Save(t.Context()); !errors.Is(err, ErrRecordConflict) || cell.data != "12" {
		t.Errorf("got %q and %v, expected the concurrent write 12 and ErrRecordConflict", cell.data, err)
	}
}
